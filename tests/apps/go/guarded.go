package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
)

func serveGuarded(address, token string) {
	serveTLS(address, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "no token", http.StatusUnauthorized)
			return
		}
		http.DefaultServeMux.ServeHTTP(w, r)
	})
}

// serveToLogin refuses allocs, and then repeats the password, as a careless proxy may.
func serveToLogin(address, login string) {
	serveTLS(address, func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		name, isPprof := strings.CutPrefix(r.URL.Path, "/admin/pprof/")
		switch {
		case !isPprof:
			http.NotFound(w, r)
		case user+":"+password != login || name == "allocs":
			http.Error(w, "denied to "+user+":"+password, http.StatusUnauthorized)
		default:
			r.URL.Path = "/debug/pprof/" + name
			http.DefaultServeMux.ServeHTTP(w, r)
		}
	})
}

func serveTLS(address string, handler http.HandlerFunc) {
	server := httptest.NewUnstartedServer(handler)
	server.Listener.Close()
	server.Listener = listen(address)
	server.StartTLS()
}
