// Burns in main.hot, on a thread named t:go.
package main

import (
	"os"
	"runtime"
	"syscall"
)

var sink uint64

//go:noinline
func hot() {
	for round := uint64(0); round < 5_000_000; round++ {
		sink = sink*31 + round
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	runtime.LockOSThread()
	must(os.WriteFile("/proc/thread-self/comm", []byte("t:go"), 0))
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_THREAD, &usage))
	for end := usage.Utime.Nano() + 300e6; usage.Utime.Nano() < end; {
		hot()
		must(syscall.Getrusage(syscall.RUSAGE_THREAD, &usage))
	}
}
