# An app that does as a test tells it. Each argument, and then each line of input, is a method's name and its numbers.
# After each one it prints "done" and the CPU time that it has used so far. worker.py has the same methods.

HOARD = []

def cpu_seconds
  Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
end

def burn(seconds)
  due = cpu_seconds + seconds
  while cpu_seconds < due
    count = 0
    count += 1 while count < 10_000
  end
end

# The rests leave a small machine some CPU for other tests.
def spin_forever
  loop do
    burn(0.01)
    sleep(0.005)
  end
end

def serve(seconds)
  burn(seconds)
end

def last_words(seconds)
  burn(seconds)
end

# Keeps this many more MiB, at the pace of a busy app and not in one burst.
def leak(mebibytes)
  (mebibytes * 4).to_i.times do
    HOARD << "x" * (256 * 1024)
    burn(0.004)
  end
end

def leak_in_a_child(mebibytes)
  Process.wait(fork { leak(mebibytes) })
end

# Forks one worker after another, as a server that recycles them does. Each waits a moment for its first request,
# because an unoptimised sampler on a busy machine can take that long to attach.
def recycle_workers(count)
  count.to_i.times do
    worker = fork do
      sleep(1)
      serve(1)
      exit!(0)
    end
    Process.wait(worker)
  end
end

def quit
  exit!(0)
end

def obey(order)
  name, *numbers = order.split
  send(name, *numbers.map(&:to_f))
  puts "done #{cpu_seconds}"
end

$stdout.sync = true
puts "ready"
ARGV.each { |order| obey(order) }
$stdin.each_line { |order| obey(order) }
