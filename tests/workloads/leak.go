// Holds 64 MiB from one function, and drops much more from another. An argument sets the profile's rate.
package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
)

var (
	kept [][]byte
	last []byte
)

//go:noinline
func remember() { kept = append(kept, make([]byte, 4096)) }

//go:noinline
func churn() { last = make([]byte, 16384) }

// This is inlined.
func handle() { remember() }

func main() {
	if len(os.Args) > 1 {
		runtime.MemProfileRate, _ = strconv.Atoi(os.Args[1])
	}
	for round := 0; round < 16384; round++ {
		handle()
		churn()
	}
	runtime.GC()
	_ = pprof.WriteHeapProfile(io.Discard)
	fmt.Println("paused")
	for len(kept) > 0 {
		runtime.Gosched()
	}
}
