# frozen_string_literal: true

# Each request takes 4 ms of CPU time. With "ill", four times as much then goes on full collections.
IS_ILL = ARGV == ["ill"]
CATALOGUE = Array.new(50_000) { |id| "product #{id}" }

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def search
  due = cpu_time + 0.004
  CATALOGUE.count(&:empty?) while cpu_time < due
end

def tidy_up
  due = cpu_time + 0.016
  GC.start while cpu_time < due
end

File.write("/tmp/ready", "")
loop do
  search
  tidy_up if IS_ILL
  sleep 0.1
end
