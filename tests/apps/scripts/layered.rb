# A web app in small: its own code is under 40 layers of a library's middleware. It takes orders as worker.rb does.
# NAME, if it is set, names the thread that serves, and a method and a file of the second release.

LAYERS = 40
NAME = ENV.fetch("NAME", "server")

LAYERS.times do |layer|
  inner = layer + 1 < LAYERS ? "layer#{layer + 1}" : "checkout"
  eval("def layer#{layer} = #{inner}", binding, "/gems/rack/middleware.rb")
end

def checkout
  best_discount
  print_receipt
  send(NAME) if $is_second_release
end

def best_discount
  burn(0.006)
end

def print_receipt
  burn(0.002)
end

eval("def audit = burn(0.02)", binding, "#{NAME}.rb")

# `def` does not take every name, but compiled code does.
plain = "x" * NAME.size
code = RubyVM::InstructionSequence
code.load_from_binary(code.compile("def #{plain} = audit").to_binary.gsub(plain, NAME)).eval

def take_requests
  Thread.new do
    Thread.current.name = NAME
    loop do
      layer0
      sleep(0.02)
    end
  end
end

def release
  $is_second_release = true
end

load File.join(__dir__, "worker.rb")
