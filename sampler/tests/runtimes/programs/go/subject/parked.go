package main

import (
	"os"
	"reflect"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var (
	never   = make(chan bool)
	arrived = make(chan bool, 1024)
	moves   = make(chan bool)
	keep    []interface{}
	parkInC = func() {}
)

type waiter interface{ wait() }
type inner struct{ a, b int }
type outer struct{ inner }
type faulty struct{ next *faulty }

func (inner) wait() { inlinedOnce() }

func inlinedOnce()  { inlinedTwice() }
func inlinedTwice() { <-never }

// The compiler makes a wrapper for the call of the promoted method.
//
//go:noinline
func throughWrapper(it waiter) { it.wait() }

//go:noinline
func afterFault(it *faulty) {
	defer inlinedOnce()
	keep = append(keep, it.next.next)
}

// Go shows a wrapper that panics.
func afterNilReceiver() {
	defer inlinedOnce()
	throughWrapper((*inner)(nil))
}

func park() {
	parkInC()
	var mutex sync.Mutex
	var group sync.WaitGroup
	mutex.Lock()
	group.Add(1)
	polled, polledEnd, _ := os.Pipe()
	keep = append(keep, polledEnd)
	var pipe [2]int
	syscall.Pipe(pipe[:])
	var many []string
	for i := 0; i < 28; i++ {
		many = append(many, "text"+strconv.Itoa(i))
	}

	for i := 0; i < 3; i++ {
		go throughWrapper(&outer{})
	}
	go afterFault(nil)
	go afterNilReceiver()
	go mutex.Lock()
	go group.Wait()
	go time.Sleep(time.Hour)
	go polled.Read(make([]byte, 1))
	go syscall.Read(pipe[0], make([]byte, 1))
	go reflect.ValueOf(inlinedOnce).Call(nil)
	go label(inlinedOnce, "route", "/cart", "tenant", "ünï")
	go label(inlinedOnce, many...)
	go func() {
		select {
		case <-never:
		case <-time.After(time.Hour):
		}
	}()
	runtime.SetFinalizer(&faulty{}, func(*faulty) { arrived <- true; inlinedOnce() })
	for len(arrived) == 0 {
		runtime.GC()
	}
	<-arrived
}

//go:noinline
func idle(depth int) {
	if depth > 0 {
		idle(depth - 1)
		return
	}
	arrived <- true
	<-never
}

// shuttle stops at the same instruction and the same depth under either caller.
func shuttle() {
	for {
		here()
		there()
	}
}

//go:noinline
func here() { awaitMove() }

//go:noinline
func there() { awaitMove() }

//go:noinline
func awaitMove() { <-moves }

//go:noinline
func spin(int) {
	arrived <- true
	for {
		// Go preempts at the next call, unless its signal arrives first. With rare calls, the signal nearly always does.
		work(1000000)
	}
}

var sum int

//go:noinline
func work(rounds int) {
	for i := 0; i < rounds; i++ {
		sum += i
	}
	pad(rounds)
}

// pad has a frame, so that Go 1.13 can preempt its caller.
//
//go:noinline
func pad(index int) byte {
	var bytes [1024]byte
	bytes[sum&1023] = 1
	return bytes[index&1023]
}

var hoarded [][]byte
var wasted []byte

func inlinedAllocation(bytes int) []byte { return make([]byte, bytes) }

//go:noinline
func hoardAt(depth int) {
	if depth > 0 {
		hoardInlined(depth - 1)
		return
	}
	hoarded = append(hoarded, inlinedAllocation(8<<20))
}

func hoardInlined(depth int) { hoardAt(depth) }

func hoard() {
	table := map[int]string{}
	for i := 0; i < 20000; i++ {
		hoarded = append(hoarded, inlinedAllocation(16<<uint(i%7)))
		wasted = make([]byte, 300)
		table[i] = strconv.Itoa(i)
	}
	keep = append(keep, table)
	// Go cuts these two stacks, one of them within an inlined call.
	hoardAt(100)
	hoardInlined(100)
}
