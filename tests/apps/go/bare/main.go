// A program that imports no pprof, so that Go's linker leaves out the memory profiler.
package main

import (
	"fmt"
	"time"
)

func main() {
	replies := make(chan int)
	for range 3 {
		go sendReply(replies)
	}
	fmt.Println("ready")
	for {
		time.Sleep(time.Hour)
	}
}

//go:noinline
func sendReply(replies chan<- int) {
	replies <- 1
}
