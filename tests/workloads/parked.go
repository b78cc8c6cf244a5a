// Goroutines that wait. Each function is named for what it waits for.
//
// The argument is how many wait for the timer. With "churn", they keep changing between two stacks.
package main

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

var held sync.Mutex

//go:noinline
func forLock() { held.Lock() }

//go:noinline
func forCondition() { <-make(chan int) }

//go:noinline
func forTimer() { time.Sleep(time.Hour) }

//go:noinline
func forPoll(listener net.Listener) { _, _ = listener.Accept() }

//go:noinline
func forSocket(connection net.Conn) { _, _ = connection.Read(make([]byte, 1)) }

//go:noinline
func leftInner() { time.Sleep(time.Microsecond) }

//go:noinline
func rightInner() { time.Sleep(time.Microsecond) }

//go:noinline
func left() { leftInner() }

//go:noinline
func right() { rightInner() }

func churn() {
	for {
		left()
		right()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	if os.Args[1] == "churn" {
		for i := 0; i < 50; i++ {
			go churn()
		}
	} else {
		held.Lock()
		go forLock()
		go forCondition()
		go forPoll(must(net.Listen("unix", "unused.socket")))
		defer must(net.Listen("unix", "used.socket")).Close()
		go forSocket(must(net.Dial("unix", "used.socket")))
		for i := must(strconv.Atoi(os.Args[1])); i > 0; i-- {
			go forTimer()
		}
	}
	fmt.Println("paused")
	select {}
}
