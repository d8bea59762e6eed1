# More orders for worker.rb, which make as many distinct stacks as a test has the patience for.

TURNS = (1..24).map do |number|
  Object.class_eval <<~RUBY, __FILE__, __LINE__ + 1
    def take_turn_#{number}(turns_left, &at_the_end)
      turns_left.zero? ? at_the_end.call : send(TURNS.sample, turns_left - 1, &at_the_end)
    end
  RUBY
  :"take_turn_#{number}"
end

# Each thread sleeps at the end of one random path of calls after another.
def wander_in_threads(count, depth)
  count.to_i.times do
    Thread.new { loop { send(TURNS.sample, depth.to_i) { sleep(0.2 + rand / 2) } } }
  end
end

# Works at the end of one random path after another.
def wander_busily(depth)
  Thread.new { loop { send(TURNS.sample, depth.to_i) { burn(0.005) } } }
end

def descend(depth, &at_the_end)
  depth.zero? ? at_the_end.call : descend(depth - 1, &at_the_end)
end

def rest_deep_in_threads(count, depth)
  threads = Array.new(count.to_i) { Thread.new { descend(depth.to_i) { sleep } } }
  Thread.pass until threads.all?(&:stop?)
end
