// A program whose goroutines and allocations are known. It takes one command on each line, and answers with a line.
//
// Go 1.13 must compile it.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"sort"
	"strconv"
	"strings"
	"time"
)

func main() {
	go serve()
	select {}
}

func serve() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := append(strings.Fields(lines.Text()), "", "")
		count, _ := strconv.Atoi(words[1])
		answer := "done"
		switch words[0] {
		case "park":
			park()
			// A read of a pipe is in a system call for a moment before it parks.
			for answer = settle(); !strings.Contains(answer, "IO wait"); answer = settle() {
				time.Sleep(time.Millisecond)
			}
		case "crowd":
			for i := 0; i < count; i++ {
				go idle(i % 7)
			}
			for i := 0; i < count; i++ {
				<-arrived
			}
		case "deep":
			go idle(count)
			<-arrived
			settle()
		case "shuttle":
			go shuttle()
			settle()
		case "move":
			moves <- true
			settle()
		case "spin":
			go spin(count)
			<-arrived
		case "churn":
			churn(words[1] == "indirect")
		case "hoard":
			hoard()
		case "collect":
			runtime.GC()
			debug.SetGCPercent(-1)
			runtime.GC()
		case "write":
			file, _ := os.Create(words[2])
			pprof.Lookup(words[1]).WriteTo(file, 0)
			file.Close()
		}
		fmt.Println(answer)
	}
	os.Exit(0)
}

// settle waits until no other goroutine can run, and returns their states as Go's own dump has them.
func settle() string {
	for buffer := make([]byte, 1<<20); ; time.Sleep(time.Millisecond) {
		var states []string
		dump := string(buffer[:runtime.Stack(buffer, true)])
		for _, goroutine := range strings.Split(dump, "\n\n")[1:] {
			state := strings.FieldsFunc(goroutine, func(c rune) bool { return strings.ContainsRune("[],", c) })[1]
			states = append(states, strings.Split(state, " labels:")[0])
		}
		sort.Strings(states)
		if all := strings.Join(states, ","); !strings.Contains(all, "runn") && !strings.Contains(all, "preempted") {
			return all
		}
	}
}

func label(work func(), pairs ...string) {
	pprof.Do(context.Background(), pprof.Labels(pairs...), func(context.Context) { work() })
}
