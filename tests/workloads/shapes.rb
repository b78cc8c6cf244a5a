# frozen_string_literal: true

# Usage: shapes.rb MILLISECONDS SHAPE...
# Each shape prints its name and the lines of its callers as Ruby has them, and then runs as `t:SHAPE`.

# What every shape ends in.
module Work
  def self.rename(name) = File.write('/proc/thread-self/comm', name)

  def self.now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :millisecond)

  def self.hot(count)
    sum = 0
    sum ^= count while (count -= 1).positive?
    sum
  end

  def self.burn(tag, milliseconds = ARGV[0].to_i)
    own = (caller_locations || []).select { |place| place.path == __FILE__ }
    puts "#{tag} #{own.map(&:lineno).join(' ')}"
    deadline = now + milliseconds
    rename("t:#{tag}")
    hot(20_000) while now < deadline
    rename('idle')
  end
end

module Shop
  # A method that a class inherits from a module.
  module Priced
    def price(tag) = Work.burn(tag)
  end

  # A class with each kind of method.
  class Cart
    include Priced

    def self.open(tag) = new.total(tag)

    def total(tag) = price(tag)

    def sorted(tag) = [1].sort_by { |_| total(tag) }

    def deep(tag, depth) = depth.zero? ? total(tag) : deep(tag, depth - 1)

    define_method(:defined) { |tag| total(tag) }

    # Ruby finds the lines of a long method in another way.
    class_eval "def long(tag)\n#{"tag.size if tag.empty?\n" * 200}total(tag)\nend", __FILE__, 1000
  end
end

# Threads that do not run.
module Waits
  def self.each_kind(seconds)
    lock = Mutex.new.lock
    queue = Queue.new
    threads = [as('lock') { lock.synchronize { nil } }, as('condition') { queue.pop }]
    as('timer') { sleep seconds }.join
    lock.unlock
    queue.push(1)
    threads.each(&:join)
  end

  def self.as(tag) = Thread.new { Work.rename("t:#{tag}") && yield }

  def self.compete = Array.new(2) { Thread.new { Work.burn('gil') } }.each(&:join)
end

# Each method is freed before the next is made.
def reuse
  60.times do |index|
    owner = Class.new
    owner.class_eval("def reuse#{index + 10} = Work.burn('reuse#{index + 10}', 10)", 'made.rb', 1)
    owner.new.send(:"reuse#{index + 10}")
    GC.start
  end
end

def run(tag)
  case tag
  when 'thread' then Thread.new { Shop::Cart.open(tag) }.join
  when 'fiber' then Fiber.new { Shop::Cart.open(tag) }.resume
  when 'fork' then Process.wait(fork { Shop::Cart.open(tag) })
  when 'deep' then Shop::Cart.new.deep(tag, 300)
  when 'sorted', 'defined', 'long' then Shop::Cart.new.public_send(tag, tag)
  when 'compacted' then GC.compact && Shop::Cart.open(tag)
  when 'waits' then Waits.each_kind(ARGV[0].to_i / 1000.0)
  when 'gil' then Waits.compete
  when 'reuse' then reuse
  else Shop::Cart.open(tag)
  end
end

$stdout.sync = true
ARGV.drop(1).each { |tag| run(tag) }
