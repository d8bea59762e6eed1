# Holds data in every way that a walk should name, and prints each path with Ruby's own count of its bytes.
# After a line of input it moves every object, and after the next it prints the paths again.
# Every value and key has "secret" in it.

$stdout.sync = true

def optional(library)
  require library
  true
rescue LoadError
  false
end

optional "objspace"
optional "fiber"

module Oracle
  PATHS = []
  # A weak map holds nothing, so this takes no object from its holder.
  PLANTED = ObjectSpace::WeakMap.new
  # The size of a hidden object includes that of the wrapper through which we see it.
  WRAPPER_BYTES = 40

  def self.report
    4.times { GC.start }
    puts PATHS.map { |path| "#{path}=#{bytes_under(PLANTED[path])}" }.join("\t")
  end

  def self.bytes_under(root)
    return 0 unless ObjectSpace.respond_to?(:memsize_of)

    seen = {}.compare_by_identity
    queue = [root]
    bytes = 0
    until queue.empty?
      object = queue.pop
      is_internal = ObjectSpace::InternalObjectWrapper === object
      identity = is_internal ? object.inspect[/0x\h+/].hex : object
      next if Module === object || seen[identity]

      seen[identity] = true
      bytes += ObjectSpace.memsize_of(object) - (is_internal ? WRAPPER_BYTES : 0)
      queue.concat(ObjectSpace.reachable_objects_from(object))
    end
    bytes
  end
end

def plant(path, object = rows)
  Oracle::PATHS << path
  Oracle::PLANTED[path] = object
end

def secret(length = 100)
  String.new("secret#{$serial = $serial.to_i + 1}").ljust(length, ".")
end

def rows
  Array.new(40) { |index| secret(index * 30) }
end

def many(count = 300, &block)
  Array.new(count, &block)
end

# Roots

module Outer
  class Inner
    LIST = plant("Outer::Inner::LIST")
    HIDDEN = plant("Outer::Inner::HIDDEN")
    private_constant :HIDDEN
    @cache = plant("Outer::Inner.@cache")
    @@shared = plant("Outer::Inner.@@shared")
    class << self
      @deep = plant("Outer::Inner.singleton_class.@deep")
    end
  end
  @registry = plant("Outer.@registry")
end

module Crowded
  300.times { |index| instance_variable_set("@other#{index}x", index) }
  @last = plant("Crowded.@last")
end

class Hooks
  def self.install
    captured = plant("Hooks#notify;Proc;captured")
    define_method(:notify) { captured }
  end

  def self.install_on_class
    captured = plant("Hooks.notify_all;Proc;captured")
    define_singleton_method(:notify_all) { captured }
  end

  # Rails 8 does this for `class_attribute`.
  def self.class_attribute(name, value)
    define_singleton_method(:"__class_attr_#{name}") { value }
  end

  def self.closure(path)
    outer = plant(path)
    [1].map { proc { outer } }.first
  end

  def self.memo
    source = plant("WITH_PROC;Hash;Proc;source")
    Hash.new { source }
  end

  def self.capture
    local = plant("BOUND;Binding;local")
    local && binding
  end

  install
  install_on_class
  class_attribute :cache, plant("Hooks.__class_attr_cache;Proc;value")
  prepend Module.new
end

class Report
  def initialize(path)
    @rows = plant(path)
  end

  def render; end

  def hook
    proc {}
  end

  def build(ready)
    draft = plant("draft in Report#build")
    1.times do
      page = plant("page in Report#build")
      [plant("self in Array#each;Array;Array")].each { ready.push(nil) && sleep }
      [draft, page]
    end
  end

  def pause
    waiting = plant("PAUSED;Fiber;waiting in Report#pause")
    Fiber.yield
    waiting
  end
end

TOP = plant("TOP")
$global = plant("$global")
$alias = TOP
@of_main = plant("main.@of_main")
top_level = plant("top_level in <main>")
CLOSURE = Hooks.closure("CLOSURE;Proc;outer")
BOUND = Hooks.capture
WITH_SELF = Report.new("WITH_SELF;Proc;self;Report;@rows").hook
METHOD = Report.new("METHOD;Method;Report;@rows").method(:render)
ANONYMOUS = [Class.new { @cache = plant("ANONYMOUS;Array;Class;@cache") }]
INSTANCE = Class.new(Report) { @cache = plant("INSTANCE;[anonymous Report];Class;@cache") }.allocate
SINGLETON = Object.new
SINGLETON.singleton_class.instance_variable_set(:@memo, plant("SINGLETON;Object;[singleton class];@memo"))
at_exit(&Hooks.closure("at_exit;Proc;outer"))
FINALIZED = Object.new
FINALIZERS = RUBY_VERSION < "3" ? "[table];Array;Array" : "[table];Array"
ObjectSpace.define_finalizer(FINALIZED, Hooks.closure("ObjectSpace.define_finalizer;#{FINALIZERS};Proc;outer"))

Thread.current[:request] = plant("Thread.current[:request]")
Thread.current.thread_variable_set(:pool, plant("Thread.current.thread_variable_get(:pool)"))
Thread.current.instance_variable_set(:@state, plant("Thread.current.@state"))
Fiber[:trace] = plant("Fiber[:trace]") if Fiber.respond_to?(:[]=)
Fiber.current.instance_variable_set(:@state, plant("Fiber.current.@state")) if Fiber.respond_to?(:current)
FINISHED = Thread.new do
  Thread.current[:result] = plant("FINISHED;Thread;Thread.current[:result]")
  nil
end.join
PAUSED = Fiber.new do
  Thread.current[:own] = plant("PAUSED;Fiber;Thread.current[:own]")
  Report.allocate.pause
end
PAUSED.resume

def work_in_fiber(ready)
  below = plant("below in Object#work_in_fiber")
  Fiber.new { ready.push(nil) && sleep }.resume
  below
end

ready = Queue.new
Thread.new { Report.allocate.build(ready) }
Thread.new { work_in_fiber(ready) }
2.times { ready.pop }

# Containers

class Small
  def initialize
    @name = secret
  end
end

class Wide
  def initialize
    120.times { |index| instance_variable_set("@other#{index}x", index) }
    @name = secret
  end
end

# Each instance has a shape of its own, until Ruby gives up on their shapes.
class Irregular
  def initialize(index)
    instance_variable_set("@other#{index}x", index)
    @name = secret
  end
end

class Tagged < String
  def tag(index = 0)
    instance_variable_set("@other#{index}x", index)
    @name = secret
    self
  end
end

Pair = Struct.new(:left, :right)
Long = Struct.new(*Array.new(100) { |index| "other#{index}x".to_sym }, :last)

STRINGS = plant("STRINGS", many(1500) { |index| secret(index) })
GROWN = plant("GROWN", many { secret << secret(700) })
SHARED_STRINGS = plant("SHARED_STRINGS", secret(90_000).then { |whole| many { |index| whole[index..] } })
ARRAYS = plant("ARRAYS", many { |index| Array.new(index, index) })
SLICES = plant("SLICES", many { secret }.then { |whole| many(200) { |index| whole[index, 90] } })
SHIFTED = plant("SHIFTED", many { secret }.tap(&:shift))
HUGE_ARRAY = plant("HUGE_ARRAY", many(20_000) { secret(10) })
HASHES = plant("HASHES", many { |size| many(size % 40) { [secret.freeze, secret] }.to_h })
PRUNED = plant("PRUNED", many { |size| many(size % 20) { |key| [key, secret] }.to_h.delete_if { |key, _| key.odd? } })
HUGE_HASH = plant("HUGE_HASH", many(20_000) { |key| [key, secret(10)] }.to_h)
BY_IDENTITY = plant("BY_IDENTITY", many { secret }.each_with_object({}.compare_by_identity) { |key, all| all[key] = 1 })
WITH_DEFAULT = Hash.new(plant("WITH_DEFAULT;Hash;Array"))
WITH_PROC = Hooks.memo
SMALL = plant("SMALL", many { Small.new })
WIDE = plant("WIDE", many { Wide.new })
IRREGULAR = plant("IRREGULAR", many { |index| Irregular.new(index) })
FROZEN = plant("FROZEN", many { Small.new.freeze })
TAGGED = plant("TAGGED", many { |index| Tagged.new.tag(index % 30) })
PAIRS = plant("PAIRS", many { Pair.new(secret, secret).tap { |pair| pair.instance_variable_set(:@name, secret) } })
LONG = plant("LONG", many { Long.new.tap { |long| long.last = secret } })
RANGES = plant("RANGES", many { secret..secret })
NUMBERS = plant("NUMBERS", many { |index| [7**(index * 9), Rational(3**200, 2**(200 + index)), Complex(9**99, 1e300)] })
REGEXPS = plant("REGEXPS", many { |index| Regexp.new("(#{secret(index)})+x{2,900}") })
MATCHES = plant("MATCHES", Regexp.new("(sec)(ret)").then { |pattern| many { pattern.match(secret(900)) } })
SYMBOL = plant("SYMBOL;Symbol;String", -secret(9000).encode("US-ASCII")).to_sym
QUEUE = plant("QUEUE", many { secret }.each_with_object(Queue.new) { |item, queue| queue << item })
SIZED_QUEUE = plant("SIZED_QUEUE", many { secret }.each_with_object(SizedQueue.new(999)) { |item, queue| queue << item })
ENUMERATOR = plant("ENUMERATOR;Enumerator;Array").each
ERROR = RuntimeError.new(plant("ERROR;RuntimeError;mesg", secret(9000)))
SETS = plant("SETS", many { |size| Set.new(many(size % 50) { secret.freeze }) }) if optional "set"
BUFFER = StringIO.new(plant("BUFFER;StringIO;String", secret(9000))) if optional "stringio"
if defined?(Data.define)
  Point = Data.define(:x)
  POINT = Point.new(plant("POINT;Point;.x"))
end
if defined?(ObjectSpace::WeakKeyMap)
  BY_WEAK_KEY = ObjectSpace::WeakKeyMap.new
  BY_WEAK_KEY[FINALIZED] = plant("BY_WEAK_KEY;ObjectSpace::WeakKeyMap;Array")
end

# Names that an app has made of its data

Thread.current["secret@example.com"] = plant("Thread.current[:[dynamic name]]")
Thread.current["mixed_secretK7"] = plant("Thread.current[:mixed_*]")
Thread.current["letters_QxsecretZpWa"] = plant("Thread.current[:letters_*]")
Thread.current["createdAtTime"] = plant("Thread.current[:createdAtTime]")
Thread.current["user_77"] = plant("Thread.current[:user_*]")
Thread.current.thread_variable_set(secret(0), plant("Thread.current.thread_variable_get(:[dynamic name])"))
RECORD = Object.new
RECORD.instance_variable_set(:"@#{secret(0)}", plant("RECORD;Object;[dynamic name]"))
RECORD.define_singleton_method(secret(0), &Hooks.closure("RECORD;Object;[singleton class];[method];Proc;outer"))
ROW = Struct.new(secret(0).to_sym).new(plant("ROW;[anonymous Struct];[dynamic name]"))
RENAMED = Class.new.set_temporary_name("a #{secret(0)}").new if Class.respond_to?(:set_temporary_name)

Oracle.report if top_level
while $stdin.gets
  room = RUBY_VERSION >= "3.2" ? { expand_heap: true } : { double_heap: true }
  GC.verify_compaction_references(toward: :empty, **room)
  puts
  $stdin.gets
  Oracle.report
end
