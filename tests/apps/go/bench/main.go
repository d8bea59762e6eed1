// The Go programs of `cargo xtask bench native`. None serves pprof.
//
// For each line of input, each prints the time in seconds and the requests that it has had answered.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

var answered atomic.Uint64

func main() {
	listen := flag.String("listen", "", "serve requests at this address")
	call := flag.String("call", "", "keep the server at this address busy")
	goroutines := flag.Int("goroutines", 0, "park this many goroutines")
	flag.Parse()

	if *listen != "" {
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			log.Fatal(err)
		}
		go func() { log.Fatal(http.Serve(listener, http.HandlerFunc(listOrders))) }()
	}
	if *call != "" {
		// The default client keeps two connections open.
		for range 2 {
			go callForever("http://" + *call)
		}
	}
	var parked sync.WaitGroup
	parked.Add(*goroutines)
	orders := make(chan struct{})
	for number := range *goroutines {
		go awaitOrders(number%10, &parked, orders)
	}
	parked.Wait()

	began := time.Now()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(time.Since(began).Seconds(), answered.Load())
	}
}

type order struct {
	ID    int
	Item  string
	Price float64
}

func listOrders(w http.ResponseWriter, _ *http.Request) {
	orders := make([]order, 100)
	for id := range orders {
		orders[id] = order{id, fmt.Sprint("item ", id), 1.25 * float64(id)}
	}
	if err := json.NewEncoder(w).Encode(orders); err != nil {
		log.Print(err)
	}
}

func callForever(url string) {
	for {
		response, err := http.Get(url)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
		answered.Add(1)
	}
}

//go:noinline
func awaitOrders(depth int, parked *sync.WaitGroup, orders <-chan struct{}) {
	if depth > 0 {
		awaitOrders(depth-1, parked, orders)
		return
	}
	parked.Done()
	<-orders
}
