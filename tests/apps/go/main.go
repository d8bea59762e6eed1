// A service with something to show in each of Go's profiles.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	_ "net/http/pprof" // adds its routes to http.DefaultServeMux
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

func main() {
	appAddress := flag.String("listen", ":8080", "the app's own address, which serves no pprof")
	pprofAddress := flag.String("pprof", "127.0.0.1:6060", "pprof's address, or none")
	pprofPrefix := flag.String("pprof-prefix", "", "a path in front of /debug/pprof, such as /internal")
	blockProfile := flag.Bool("block-profile", true, "record blocking")
	mutexProfile := flag.Bool("mutex-profile", true, "record contention")
	idle := flag.Bool("idle", false, "do no work")
	exitAfter := flag.Duration("exit-after", 0, "exit successfully after this long, as a Job does")
	flag.Parse()

	if *blockProfile {
		runtime.SetBlockProfileRate(1)
	}
	if *mutexProfile {
		runtime.SetMutexProfileFraction(1)
	}
	if !*idle {
		startWork()
	}
	if *pprofAddress != "none" {
		serve(*pprofAddress, http.StripPrefix(*pprofPrefix, http.DefaultServeMux))
	}
	// Last, so that a ready pod has everything else running.
	app := http.NewServeMux()
	app.HandleFunc("/health", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	serve(*appAddress, app)

	if *exitAfter > 0 {
		time.AfterFunc(*exitAfter, func() { os.Exit(0) })
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}

func serve(address string, handler http.Handler) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(http.Serve(listener, handler)) }()
}
