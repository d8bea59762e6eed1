package main

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

type request struct {
	Namespace, Name string
}

var (
	reconciled atomic.Int64
	hoard      [][]byte
	hoarding   sync.Mutex
)

func reconcileForever() {
	for generation := 1; ; generation++ {
		reconcile("cart", generation, &request{"shop", "cart"})
		time.Sleep(20 * time.Millisecond)
	}
}

//go:noinline
func reconcile(name string, generation int, of *request) {
	if name == of.Name && generation > 0 {
		reconciled.Add(1)
	}
}

// grow keeps ?mib= more MiB, at the pace of a busy app and not in one burst.
func grow(w http.ResponseWriter, r *http.Request) {
	mib, _ := strconv.Atoi(r.FormValue("mib"))
	hoarding.Lock()
	defer hoarding.Unlock()
	for range mib {
		hoard = append(hoard, bytes.Repeat([]byte{1}, 1<<20))
		time.Sleep(25 * time.Millisecond)
	}
	fmt.Fprint(w, len(hoard))
}
