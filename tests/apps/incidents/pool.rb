# frozen_string_literal: true

# A pool of THREADS threads gets bursts of REQUESTS requests, each of which takes 8 ms of CPU time on any machine.
THREADS, REQUESTS = ARGV.map { |number| Integer(number) }

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def render_invoice
  due = cpu_time + 0.008
  5_000.times { |n| n * n } while cpu_time < due
end

requests = Queue.new
answers = Queue.new
THREADS.times { Thread.new { answers << render_invoice while requests.pop } }
File.write("/tmp/ready", "")
loop do
  REQUESTS.times { |number| requests << number }
  REQUESTS.times { answers.pop }
  sleep 0.7
end
