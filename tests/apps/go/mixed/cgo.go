package main

// #cgo CFLAGS: -fno-omit-frame-pointer -fno-optimize-sibling-calls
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
