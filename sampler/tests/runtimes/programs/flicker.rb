# Calls and returns far faster than a stack can be copied. Each method calls only those of its own letter.
class Flicker
  def a1; a2; end
  def a2; a3; end
  def a3; 1; end
  def b1; b2; end
  def b2; 2; end
  def c1; 3; end
  def d1(list); list.each_index { d2 }; end
  def d2; 4; end
  def e1(list); list.count { e2 }; end
  def e2; 5; end

  def run
    list = [1, 2]
    while true
      a1; b1; c1; d1(list); c1; e1(list)
    end
  end
end

$stdout.sync = true
puts "ready"
Flicker.new.run
