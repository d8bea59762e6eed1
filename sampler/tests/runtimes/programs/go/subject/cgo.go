//go:build cgo
// +build cgo

package main

/*
#include <pthread.h>
#include <unistd.h>

extern void calledFromC(void);
static void sleep_in_c(void) { for (;;) pause(); }
static void *call_back(void *unused) { calledFromC(); return unused; }
static void call_back_from_a_thread(void) { pthread_t thread; pthread_create(&thread, 0, call_back, 0); }
*/
import "C"

//export calledFromC
func calledFromC() {
	arrived <- true
	inlinedOnce()
}

func init() {
	parkInC = func() {
		go func() { C.sleep_in_c() }()
		go func() { C.call_back(nil) }()
		C.call_back_from_a_thread()
		<-arrived
		<-arrived
	}
}
