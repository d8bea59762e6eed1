# Loads code that is spread over many pages, and forks a worker that sleeps at the bottom of it. Prints its PID.
DEPTH = 200
PADDING = Array.new(DEPTH) do |depth|
  callee = depth + 1 < DEPTH ? "step#{depth + 1}" : "rest"
  Object.class_eval("def step#{depth}; #{callee}; end", "step#{depth}.rb")
  Array.new(100) { "x" * 100 }
end

def rest
  puts Process.pid
  $stdout.flush
  # The worker ends with its input, which closes when the test does.
  $stdin.read
  exit!
end

fork { step0 }
sleep
