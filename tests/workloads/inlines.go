// Burns in two functions that are inlined into main.hot, on a thread named t:go.
package main

import (
	"os"
	"runtime"
	"syscall"
)

var sink uint64

func mix(value uint64) {
	sink = sink*31 + sink/(value|1)
}

func twice(value uint64) {
	mix(value)
	mix(value + 7)
}

//go:noinline
func hot() {
	for round := uint64(0); round < 1_000_000; round++ {
		twice(round)
	}
}

func main() {
	runtime.LockOSThread()
	if err := os.WriteFile("/proc/thread-self/comm", []byte("t:go"), 0); err != nil {
		panic(err)
	}
	var usage syscall.Rusage
	for syscall.Getrusage(syscall.RUSAGE_THREAD, &usage) == nil && usage.Utime.Nano() < 200e6 {
		hot()
	}
}
