# Leaks whose cause is hard to see. The argument names one, and a line of input starts it.

KEPT = []

def remember
  KEPT << "x" * 150_000
end

# Allocates far more than `remember`, and keeps none of it.
def make_garbage
  ("p" * 400_000).reverse
end

# Allocates nothing.
def compute
  count = 0
  count += 1 while count < 1_000_000
end

ROUNDS = {
  "then_sleep" => -> { remember; sleep(0.01) },
  "beside_garbage" => -> { make_garbage; remember; sleep(0.01) },
  "then_compute" => -> { remember; compute }
}.freeze

$stdout.sync = true
round = ROUNDS.fetch(ARGV.fetch(0))
puts "ready"
$stdin.gets
loop(&round)
