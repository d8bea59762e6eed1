package main

import (
	"bytes"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
)

var silentConnections atomic.Int32

// staySilent waits for more than an HTTP request, as a database's port may.
func staySilent(listener net.Listener) {
	for {
		connection, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		log.Printf("a silent port has a connection, and %d are open", silentConnections.Add(1))
		go func() {
			_, _ = io.Copy(io.Discard, connection)
			connection.Close()
			silentConnections.Add(-1)
		}()
	}
}

// misbehave spoils some of pprof's routes, each in its own way.
func misbehave(pprof http.Handler) http.Handler {
	mebibyte := bytes.Repeat([]byte("goroutine 1 [x]\n"), 1<<16)
	mux := http.NewServeMux()
	mux.Handle("/", pprof)
	mux.HandleFunc("/debug/pprof/heap", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.Handle("/debug/pprof/allocs", http.RedirectHandler("http://127.0.0.1:8080/health", http.StatusFound))
	mux.HandleFunc("/debug/pprof/threadcreate", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("debug") == "1" { // how podspy recognises pprof
			pprof.ServeHTTP(w, r)
			return
		}
		for {
			if _, err := w.Write(mebibyte); err != nil {
				return
			}
		}
	})
	mux.HandleFunc("/debug/pprof/goroutine", func(w http.ResponseWriter, _ *http.Request) {
		for range 12 {
			if _, err := w.Write(mebibyte); err != nil {
				return
			}
		}
	})
	return mux
}
