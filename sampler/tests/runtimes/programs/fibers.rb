# Sleeps under a fiber scheduler, or after one was taken away, or with a fiber and no scheduler.

$stdout.sync = true

# The least that Ruby takes for a scheduler. No fiber that it parks ever wakes.
class Scheduler
  def fiber(&block) = Fiber.new(blocking: false, &block).tap(&:resume)
  def kernel_sleep(*) = Fiber.yield
  def block(*) = Fiber.yield
  def io_wait(*) = Fiber.yield
  def unblock(*) = nil
end

Fiber.set_scheduler(Scheduler.new) unless ARGV == ["only_a_fiber"]
Fiber.set_scheduler(nil) if ARGV == ["no_longer_scheduled"]
Fiber.new { Fiber.yield }.resume if ARGV == ["only_a_fiber"]
3.times { Fiber.schedule { sleep } } if ARGV == ["scheduled"]
puts "ready"
sleep
