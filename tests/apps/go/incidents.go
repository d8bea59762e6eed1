package main

import (
	"log"
	"runtime/debug"
	"sync"
	"time"
)

// The tests look for this file's function names in findings.

func plant(incident string) {
	switch incident {
	case "":
	case "deadlock":
		deadlock()
	case "garbage":
		go collectOften()
	default:
		log.Fatalf("no incident is called %q", incident)
	}
}

func deadlock() {
	var accounts, journal sync.Mutex
	var eachHoldsOne sync.WaitGroup
	eachHoldsOne.Add(2)
	go transfer(&accounts, &journal, &eachHoldsOne)
	go audit(&accounts, &journal, &eachHoldsOne)
}

func transfer(accounts, journal *sync.Mutex, eachHoldsOne *sync.WaitGroup) {
	accounts.Lock()
	eachHoldsOne.Done()
	eachHoldsOne.Wait()
	journal.Lock()
}

func audit(accounts, journal *sync.Mutex, eachHoldsOne *sync.WaitGroup) {
	journal.Lock()
	eachHoldsOne.Done()
	eachHoldsOne.Wait()
	accounts.Lock()
}

var (
	catalogue []*request
	page      []byte
)

// collectOften allocates a little beside a heap of pointers, under a memory limit that leaves it no room.
func collectOften() {
	for range 300_000 {
		catalogue = append(catalogue, &request{"shop", "cart"})
	}
	debug.SetMemoryLimit(8 << 20)
	repeat(10*time.Millisecond, renderPage)
}

//go:noinline
func renderPage() {
	page = make([]byte, 256<<10)
}
