// Works and waits for two tenants in turn, each under its own pprof labels.
package main

import (
	"context"
	"os"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"
)

var sink int

//go:noinline
func forAcme(context.Context) {
	for i := 0; i < 1000000; i++ {
		sink += i
	}
}

//go:noinline
func forGlobex(context.Context) {
	for i := 0; i < 1000000; i++ {
		sink ^= i
	}
}

//go:noinline
func forNobody() {
	for i := 0; i < 1000000; i++ {
		sink -= i
	}
}

//go:noinline
func parked(context.Context) {
	time.Sleep(time.Hour)
}

//go:noinline
func inTheKernel(context.Context) {
	for {
		syscall.Nanosleep(&syscall.Timespec{Nsec: 20000000}, nil)
	}
}

func main() {
	root := context.Background()
	go pprof.Do(root, pprof.Labels("tenant", "parked"), parked)
	go pprof.Do(root, pprof.Labels("tenant", "asleep"), inTheKernel)
	length, _ := time.ParseDuration(os.Args[1])
	for start := time.Now(); time.Since(start) < length; {
		pprof.Do(root, pprof.Labels("tenant", "acme", "route", "/cart"), forAcme)
		pprof.Do(root, pprof.Labels("tenant", "globex", "note", strings.Repeat("x", 200)), forGlobex)
		forNobody()
	}
}
