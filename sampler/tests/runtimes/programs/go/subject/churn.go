package main

import (
	"runtime"
	"syscall"
)

// The two chains have frames of the same sizes, and end in the same wait. Each link spins without a call, which leaves
// the other chain's frames below it in place. So a stack that is read while it moves mixes the two.
type chain struct {
	wait       func()
	isIndirect bool
	red, blue  [2]func(*chain)
}

func churn(isIndirect bool) {
	ball := make(chan bool)
	waits := []func(){
		func() { ball <- true },
		func() { <-ball },
		runtime.Gosched,
	}
	if !isIndirect {
		waits = append(waits, func() { syscall.Nanosleep(&syscall.Timespec{Nsec: 1}, nil) })
	}
	for _, wait := range waits {
		go alternate(&chain{wait, isIndirect, [2]func(*chain){red2, red3}, [2]func(*chain){blue2, blue3}})
	}
	// Goroutines also begin, grow their stacks and end, and collections shrink stacks.
	go func() {
		for i, done := 0, make(chan bool); ; i++ {
			go func(depth int) { grow(depth); done <- true }(i % 50)
			<-done
			if i%500 == 0 {
				runtime.GC()
			}
		}
	}()
}

//go:noinline
func grow(depth int) {
	if depth > 0 {
		grow(depth - 1)
	}
	pad(depth)
}

func alternate(it *chain) {
	for {
		red1(it)
		blue1(it)
	}
}

const rounds = 5000

//go:noinline
func red1(it *chain) {
	if it.isIndirect {
		it.red[0](it)
	} else {
		red2(it)
	}
}

//go:noinline
func blue1(it *chain) {
	if it.isIndirect {
		it.blue[0](it)
	} else {
		blue2(it)
	}
}

//go:noinline
func red2(it *chain) {
	for i := 0; i < rounds; i++ {
		sum += i
	}
	if it.isIndirect {
		it.red[1](it)
	} else {
		red3(it)
	}
}

//go:noinline
func blue2(it *chain) {
	for i := 0; i < rounds; i++ {
		sum -= i
	}
	if it.isIndirect {
		it.blue[1](it)
	} else {
		blue3(it)
	}
}

//go:noinline
func red3(it *chain) { it.wait() }

//go:noinline
func blue3(it *chain) { it.wait() }
