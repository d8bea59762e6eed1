# Parks threads under many kinds of frame, and prints Ruby's own backtrace of each, by the thread's name.
require "json"

module Greeting
  def greet
    [1].each { |_| 1.times { yield } }
  end

  def self.wave
    "hello" =~ /l+/
    yield
  end
end

module Shop
  class Base
    def total
      yield
    end
  end

  class Cart < Base
    include Greeting
    alias sum total

    def initialize
      yield if block_given?
    end

    def total(&block)
      super(&block)
    end

    def self.open
      raise "closed"
    rescue RuntimeError
      yield
    end

    def method_missing(_name)
      yield
    end

    def größe
      kept = proc { yield }
      kept.call
    end

    # Long enough to need more than one block of the line index.
    class_eval <<~RUBY, "long.rb", 100
      def long
        #{(1..400).map { |n| "x = #{n} + rand(2)" }.join("\n")}
        yield
        x
      end
    RUBY
  end
end

def descend(depth, &block)
  depth.zero? ? block.call : descend(depth - 1, &block)
end

cart = Shop::Cart.new
reader, _writer = IO.pipe
lone = Object.new
def lone.wait
  Queue.new.pop
end

parked = {
  "blocks" => -> { cart.greet { sleep } },
  "special variables" => -> { Greeting.wave { reader.read(1) } },
  "super" => -> { cart.total { sleep 600 } },
  "alias" => -> { cart.sum { sleep } },
  "new" => -> { Shop::Cart.new { sleep } },
  "rescue" => -> { Shop::Cart.open { sleep } },
  "missing" => -> { cart.unknown { sleep } },
  "a name that is longer than the kernel's 15 bytes" => -> { cart.größe { lone.wait } },
  "long" => -> { cart.long { sleep } },
  "eval" => -> { cart.instance_eval("greet { sleep }", "evaluated.rb", 7) },
  "fiber" => -> { Fiber.new { cart.greet { sleep } }.resume },
  "c block" => -> { [1, 2].each_slice(1).map { sleep } },
  "deep" => -> { descend(600) { sleep } }
}
threads = parked.map { |name, body| Thread.new { body.call }.tap { |thread| thread.name = name } }
Thread.pass until threads.all?(&:stop?)

$stdout.sync = true
puts JSON.generate(threads.to_h { |thread| [thread.name, thread.backtrace_locations.map { |at| [at.label, at.path, at.lineno] }] })
$stdin.gets
