# Defines, runs and drops classes for ever, while it collects and compacts, so that addresses are used again and again.
# Within one stack every name has the same number, and each method has its own line.
def define(number)
  Object.class_eval <<~RUBY, "generation_#{number}.rb", 1
    class Generation#{number}
      def outer_#{number}; 2.times { inner_#{number} }; end
      def inner_#{number}; count = 0; count += 1 while count < 8_000; end
    end
  RUBY
end

$stdout.sync = true
puts "ready"
(1..).each do |number|
  define(number)
  Object.send(:remove_const, "Generation#{number}").new.send("outer_#{number}")
  GC.start(full_mark: (number % 12).zero?, immediate_sweep: number.even?) if (number % 3).zero?
  GC.compact if (number % 200).zero?
end
