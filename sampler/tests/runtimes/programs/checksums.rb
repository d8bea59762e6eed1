# Calls two of zlib's functions in turn. Each argument is how long a call of each takes, in microseconds: "90,10".
require "zlib"

def crc(data)
  Zlib.crc32(data)
end

def adler(data)
  Zlib.adler32(data)
end

def data_for(function, microseconds)
  sample = "x" * 100_000
  timings = Array.new(20) do
    began = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    send(function, sample)
    Process.clock_gettime(Process::CLOCK_MONOTONIC) - began
  end
  "x" * (sample.size * microseconds / 1e6 / timings.min).to_i
end

rounds = ARGV.map do |argument|
  first, second = argument.split(",").map(&:to_i)
  [data_for(:crc, first), data_for(:adler, second), 20_000 / (first + second)]
end
$stdout.sync = true
puts
loop do
  rounds.each do |for_crc, for_adler, count|
    count.times do
      crc(for_crc)
      adler(for_adler)
    end
  end
end
