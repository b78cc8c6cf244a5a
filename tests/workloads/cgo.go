// Runs the chain of chain.h in C, called from main.callC.
package main

// #cgo CFLAGS: -O2 -fomit-frame-pointer -DTAG=cgo
// #include "chain.h"
import "C"

//go:noinline
func callC() {
	C.outer_cgo(600)
}

func main() {
	callC()
}
