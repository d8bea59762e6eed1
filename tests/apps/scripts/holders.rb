# Holds a large cache that never changes, and a list that grows on request.
#
# The argument is the number of workers to fork, of which each holds less than the one before. A line of input is an
# order to the first process: `leak MIB`, `crowd THOUSANDS` for that many small objects, or `fork MIB` for one more
# worker that leaks so much.

module Catalog
  PAGES = Array.new(300) { |number| number.to_s.ljust(100_000, "secret page") }
end

module AuditTrail
  SEEN = []
end

CROWD = []

def leak(mebibytes)
  (16 * mebibytes).times { AuditTrail::SEEN << ("e" * 65_536) }
end

def fork_worker(mebibytes)
  reader, writer = IO.pipe
  pid = fork do
    leak(mebibytes)
    writer.close
    sleep
  end
  writer.close
  reader.read
  puts "worker #{pid}"
end

$stdout.sync = true
Integer(ARGV.fetch(0, 0)).downto(1) { |rank| fork_worker(8 * rank) }
puts "ready"
$stdin.each_line do |line|
  order, amount = line.split
  case order
  when "leak" then leak(Integer(amount))
  when "crowd" then CROWD.concat(Array.new(Integer(amount) * 1000) { Object.new }.shuffle!)
  when "fork" then fork_worker(Integer(amount))
  end
  puts "done 0"
end
sleep
