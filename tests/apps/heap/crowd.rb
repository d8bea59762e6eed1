# Holds as many objects as its first argument says: half of them records, each with a string.
# With `shuffled`, neighbours in the array lie far apart, as in a cache that has been in use for long.
# For each line of input it dumps its heap, and prints for how many seconds that held the GVL.
require "objspace"

class Record
  def initialize(name)
    @name = name
  end
end

RECORDS = Array.new(Integer(ARGV[0]) / 2) { |number| Record.new("record #{number}") }
RECORDS.shuffle!(random: Random.new(1)) if ARGV[1] == "shuffled"

$stdout.sync = true
puts "ready"
$stdin.each_line do
  began = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  File.open(File::NULL, "w") { |file| ObjectSpace.dump_all(output: file) }
  puts Process.clock_gettime(Process::CLOCK_MONOTONIC) - began
end
