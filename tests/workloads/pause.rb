# frozen_string_literal: true

# The same as pause.c, 30 Ruby calls deep.

def measure
  gaps = []
  last = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  while gaps.size < 3000
    time = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
    gaps << time - last if time - last > 3000
    last = time
  end
  gaps
end

# Each has code of its own, since a recursion is quicker to read.
alias call0 measure
28.times { |depth| Object.class_eval("def call#{depth + 1} = call#{depth}", __FILE__, __LINE__) }
puts method(:call28).call.sort[1500]
