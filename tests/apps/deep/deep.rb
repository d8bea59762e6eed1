# Works at the bottom of a stack of about 120 frames. For each line of input it prints the time and the work done.
class Layers
  58.times { |depth| class_eval("def layer#{depth}(work); pass#{depth}(work); end; def pass#{depth}(work); layer#{depth + 1}(work); end", __FILE__, __LINE__) }

  def layer58(work)
    while true
      count = 0
      count += 1 while count < 10_000
      work[0] += 1
    end
  end
end

work = [0]
$stdout.sync = true
Thread.new { puts "#{Process.clock_gettime(Process::CLOCK_MONOTONIC)} #{work[0]}" while $stdin.gets }
Layers.new.layer0(work)
