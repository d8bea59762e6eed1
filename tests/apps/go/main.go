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
	pprofToken := flag.String("pprof-token", "", "serve pprof over HTTPS, to the bearer of this token alone")
	pprofLogin := flag.Bool("pprof-login", false, "serve pprof over HTTPS at /admin/pprof, to the user and password in $LOGIN")
	pprofOnSignal := flag.Bool("pprof-on-signal", false, "serve pprof only after SIGUSR1")
	pprofStalls := flag.Bool("pprof-stalls", false, "open pprof's port at once, and answer only after SIGUSR1")
	silentPorts := flag.Int("silent-ports", 0, "open this many ports that accept and never answer")
	misbehaves := flag.Bool("misbehave", false, "have pprof hang, redirect and send too much")
	operate := flag.Bool("operate", false, "reconcile all the time, and count that at /progress")
	blockProfile := flag.Bool("block-profile", true, "record blocking")
	mutexProfile := flag.Bool("mutex-profile", true, "record contention")
	idle := flag.Bool("idle", false, "do no work")
	incident := flag.String("incident", "", "go wrong in this way: deadlock or garbage")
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
	plant(*incident)
	if *operate {
		go reconcileForever()
	}
	for range *silentPorts {
		go staySilent(listen("127.0.0.1:0"))
	}
	if *pprofOnSignal {
		onSignal(func() { serve(*pprofAddress, http.DefaultServeMux) })
	} else if *pprofStalls {
		listener := listen(*pprofAddress)
		onSignal(func() { go func() { log.Fatal(http.Serve(listener, nil)) }() })
	} else if *pprofToken != "" {
		serveGuarded(*pprofAddress, *pprofToken)
	} else if *pprofLogin {
		serveToLogin(*pprofAddress, os.Getenv("LOGIN"))
	} else if *misbehaves {
		serve(*pprofAddress, misbehave(http.DefaultServeMux))
	} else if *pprofAddress != "none" {
		serve(*pprofAddress, http.StripPrefix(*pprofPrefix, http.DefaultServeMux))
	}
	// Last, so that a ready pod has everything else running.
	app := http.NewServeMux()
	app.HandleFunc("/health", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	app.HandleFunc("/progress", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reconciled.Load()) })
	app.HandleFunc("/grow", grow)
	serve(*appAddress, app)

	if *exitAfter > 0 {
		time.AfterFunc(*exitAfter, func() { os.Exit(0) })
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func serve(address string, handler http.Handler) {
	listener := listen(address)
	go func() { log.Fatal(http.Serve(listener, handler)) }()
}

func onSignal(startPprof func()) {
	start := make(chan os.Signal, 1)
	signal.Notify(start, syscall.SIGUSR1)
	go func() {
		<-start
		startPprof()
		log.Print("pprof is served")
	}()
}
