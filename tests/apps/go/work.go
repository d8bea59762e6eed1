package main

import (
	"context"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"
)

// The tests look for this file's function names in profiles.

var (
	checksum uint64
	cache    [16][]byte
	ledger   sync.Mutex
)

func startWork() {
	// The heap profile shows the heap as of the last collection, and may miss any one entry.
	for range cache {
		fillCache()
	}
	runtime.GC()
	go pprof.Do(context.Background(), pprof.Labels("tenant", "acme"), func(context.Context) {
		// Resting leaves a small machine some CPU for the other pods.
		repeat(20*time.Millisecond, hashOrders)
	})
	go repeat(20*time.Millisecond, fillCache)
	for range 2 {
		go repeat(time.Millisecond, updateLedger)
	}
	orders := make(chan struct{})
	for range 5 {
		go awaitOrders(orders)
	}
}

func repeat(rest time.Duration, work func()) {
	for {
		work()
		time.Sleep(rest)
	}
}

//go:noinline
func hashOrders() {
	hash := checksum
	for order := range uint64(10_000_000) {
		hash = (hash ^ order) * 1099511628211
	}
	checksum = hash
}

//go:noinline
func fillCache() {
	// Twice the allocation sampler's mean interval, so most entries are recorded.
	entry := make([]byte, 1<<20)
	ledger.Lock()
	defer ledger.Unlock()
	copy(cache[1:], cache[:])
	cache[0] = entry
}

//go:noinline
func updateLedger() {
	ledger.Lock()
	defer ledger.Unlock()
	time.Sleep(10 * time.Millisecond)
}

//go:noinline
func awaitOrders(orders <-chan struct{}) {
	<-orders
}
