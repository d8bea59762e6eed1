# Spends CPU, waiting time or memory in shares that it measures itself. It begins and ends on a line of input each.
require "json"

class Work
  PAGE = 4096

  # How much of a request no sampler can see depends on its length, so that is the same on any machine.
  def initialize(request_seconds)
    speed = Array.new(3) { rounds_per_second }.max
    @quarter_of_request = (request_seconds / 4 * speed).to_i
    # Beside its naps, this is long enough for four copies to want more than one CPU.
    @crunch = (0.012 * speed).to_i
    @spent = Hash.new(0)
    @cpu = Hash.new(0)
    @kept = []
  end

  attr_reader :spent, :cpu

  def heavy
    spin(1_100_000)
  end

  # The kernel often takes the CPU away as the CPU clock is read, so that must happen within this method.
  def crunch
    before = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
    spin(@crunch)
    @cpu["crunch"] += Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) - before
  end

  def light
    spin(400_000)
  end

  def self.background(work)
    work.spin(700_000)
  end

  def query
    spin(vary(3 * @quarter_of_request))
  end

  def render
    spin(vary(@quarter_of_request))
  end

  def idle
    sleep(0.001)
  end

  def nap
    sleep(0.006)
  end

  def long_nap
    sleep(0.017)
  end

  def grow_much
    12.times { keep_pages }
  end

  def grow_little
    4.times { keep_pages }
  end

  def spin(rounds)
    count = 0
    count += 1 while count < rounds
  end

  # Requests that were all alike would fall into step with the samples.
  def vary(rounds)
    (rounds * (0.5 + rand)).to_i
  end

  def rounds_per_second
    before = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
    spin(600_000)
    600_000 / (Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) - before)
  end

  # Slowly, as an app does, on any machine. A burst that is over between two samples would go to whatever ran next.
  def keep_pages
    @kept << "x" * (64 * PAGE)
    due = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) + 0.003
    spin(2000) while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < due
  end

  def measure(name, meter)
    before = meter.call
    yield
    @spent[name] += meter.call - before
  end
end

cpu = -> { Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) }
wall = -> { Process.clock_gettime(Process::CLOCK_MONOTONIC) }
resident = -> { File.read("/proc/self/statm").split.then { |pages| (pages[1].to_i - pages[2].to_i) * Work::PAGE } }
work = Work.new({ "bursts" => 0.0001, "longer_requests" => 0.003 }.fetch(ARGV.fetch(0), 0.001))
request = -> { work.measure("query", cpu) { work.query }; work.measure("render", cpu) { work.render }; work.measure("idle", cpu) { work.idle } }
rounds = {
  "cpu" => [
    -> { work.measure("heavy", cpu) { work.heavy }; work.nap; work.measure("light", cpu) { work.light } },
    -> { work.measure("background", cpu) { Work.background(work) }; work.long_nap }
  ],
  # These read the CPU clock every few hundred microseconds, as an instrumented app does.
  "busy" => [-> { work.measure("query", cpu) { work.query }; work.measure("render", cpu) { work.render } }],
  "bursts" => [request],
  "requests" => [request],
  "longer_requests" => [request],
  "wall" => [-> { %w[crunch nap long_nap].each { |name| work.measure(name, wall) { work.send(name) } } }],
  "growth" => [-> { %w[grow_much grow_little].each { |name| work.measure(name, resident) { work.send(name) }; work.spin(400_000) } }]
}.fetch(ARGV.fetch(0))

$stdout.sync = true
puts "ready"
$stdin.gets
running = true
threads = rounds.map { |round| Thread.new { Thread.current.name = "worker"; round.call while running } }
$stdin.gets
running = false
threads.each(&:join)
puts JSON.generate(spent: work.spent, cpu: work.cpu)
$stdin.gets
