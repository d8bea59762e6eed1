package main

// #cgo CFLAGS: -fno-omit-frame-pointer
// void crunch(void);
import "C"

func init() {
	jobs = append(jobs, callC)
}

func callC() {
	C.crunch()
}

//export calledBack
func calledBack() {
	sortNumbers()
}
