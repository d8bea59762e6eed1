// Works in the ways that make Go's runtime switch stacks. With a file's name as its argument, it also profiles itself.
// It begins and ends on a line of input each.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime/pprof"
	"sort"
	"strconv"
	"sync"
	"time"
)

type order struct {
	Name  string
	Items map[string]int
}

var (
	jobs = []func(){encode, sortNumbers, allocate, readClock, handOver}
	kept [][]byte
	sink int
)

func encode() {
	for count := range 60 {
		text, _ := json.Marshal(order{strconv.Itoa(count), map[string]int{"apple": count, "peach": 2}})
		var copied order
		_ = json.Unmarshal(text, &copied)
	}
}

// The compiler inlines this.
func scramble(number int) int {
	return number * 7919 % 1013 * number % 997
}

func sortNumbers() {
	numbers := make([]int, 3000)
	for index := range numbers {
		numbers[index] = scramble(index + sink)
	}
	sort.Ints(numbers)
}

func allocate() {
	kept = kept[:0]
	for range 8 {
		kept = append(kept, make([]byte, 40_000))
	}
}

func readClock() {
	for range 2000 {
		sink += time.Now().Nanosecond() & 1
	}
}

func handOver() {
	var group sync.WaitGroup
	numbers := make(chan int)
	group.Add(1)
	go func() {
		defer group.Done()
		for range numbers {
		}
	}()
	for number := range 200 {
		numbers <- number
	}
	close(numbers)
	group.Wait()
}

func work() {
	for {
		for _, job := range jobs {
			job()
		}
	}
}

func main() {
	input := bufio.NewScanner(os.Stdin)
	fmt.Println("ready")
	input.Scan()
	if len(os.Args) > 1 {
		file, _ := os.Create(os.Args[1])
		_ = pprof.StartCPUProfile(file)
	}
	go work()
	input.Scan()
	pprof.StopCPUProfile()
	fmt.Println("done")
	input.Scan()
}
