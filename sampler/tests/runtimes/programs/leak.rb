# Ledger keeps every entry. With `churn`, a thread also makes far more garbage than that, and collects it in every way.
# With `compact`, that thread moves objects too.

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
  GC.start(full_mark: round % 8 == 0, immediate_sweep: round.odd?)
  GC.compact if ARGV.include?("compact") && round % 50 == 0
end

500.times { |number| Ledger.record(number) }
Thread.new { 1.step { |round| churn(round) } } if ARGV.include?("churn")
puts "ready"
500.step do |number|
  Ledger.record(number)
  sleep 0.01
end
