# Ledger keeps every entry. The argument says what else goes on:
# - `churn`: a thread makes far more garbage than that, and collects it in every way.
# - `compact`: a thread compacts the heap again and again.
# - `fork`: the program forks a worker that rests, and prints its PID.

$stdout.sync = true

class Ledger
  ENTRIES = []

  def self.record(number)
    ENTRIES << "entry #{number}".ljust(20_000)
  end
end

def churn(round)
  scratch = Array.new(400) { |index| { index => "x" * (index * 9), list: [index.to_s] * 30 } }
  scratch.each(&:clear)
  ("p" * 400_000).reverse
  GC.start(full_mark: (round % 8).zero?, immediate_sweep: round.odd?)
end

def rest_in_worker
  # The walk would have the worker copy these, if it read them in the wrong way.
  $shared = Array.new(100_000) { [] }
  GC.start
  fork do
    puts Process.pid
    # The worker ends with its input, which closes when the test does.
    $stdin.read
    exit!
  end
  sleep
end

500.times { |number| Ledger.record(number) }
case ARGV.first
when "churn" then Thread.new { 1.step { |round| churn(round) } }
when "compact" then Thread.new { loop { GC.compact && sleep(0.005) } }
when "fork" then rest_in_worker
end
puts "ready"
500.step do |number|
  Ledger.record(number)
  sleep 0.01
end
