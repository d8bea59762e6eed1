// Spends CPU in shares that it measures itself. It begins and ends on a line of input each.
package main

import (
	"fmt"
	"math/rand"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"unsafe"
)

var (
	quarterOfRequest int
	sink             int
)

func threadSeconds() float64 {
	const threadClock = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return float64(now.Nano()) / 1e9
}

//go:noinline
func spin(rounds int) {
	for count := 0; count < rounds; count++ {
		sink += count
	}
}

// Requests of one length would fall into step with the samples.
func vary(rounds int) int { return int(float64(rounds) * (0.5 + rand.Float64())) }

func query() { spin(vary(3 * quarterOfRequest)) }

func render() { spin(vary(quarterOfRequest)) }

func idle() { syscall.Nanosleep(&syscall.Timespec{Nsec: 1e6}, nil) }

func readLine() { os.Stdin.Read(make([]byte, 1)) }

func main() {
	// A thread's clock is the goroutine's only while that stays on it.
	runtime.LockOSThread()
	steps, requestSeconds := []func(){query, render, idle}, 0.001
	switch os.Args[1] {
	case "busy":
		steps = steps[:2]
	case "longer_requests":
		requestSeconds = 0.003
	}
	const rounds = 5e6
	before := threadSeconds()
	spin(rounds)
	quarterOfRequest = int(requestSeconds / 4 * rounds / (threadSeconds() - before))

	fmt.Println("ready")
	readLine()
	var hasEnded atomic.Bool
	go func() {
		readLine()
		hasEnded.Store(true)
	}()
	var spent [3]float64
	for !hasEnded.Load() {
		for index, step := range steps {
			before := threadSeconds()
			step()
			spent[index] += threadSeconds() - before
		}
	}
	fmt.Printf(`{"spent": {"query": %f, "render": %f, "idle": %f}, "cpu": {}}`+"\n", spent[0], spent[1], spent[2])
	readLine()
}
