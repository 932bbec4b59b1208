package main

import (
	"fmt"
	"os"
	"runtime"
)

// heapSlack allows for the runtime's caches. Over a million calls it is about a byte for each.
const heapSlack = 1 << 20

// levels are what the process holds while no call is in flight.
type levels struct {
	heap        int64
	goroutines  int
	descriptors int // 0 where the system does not list them
}

// measure leaves out of the heap the given number of bytes, which are the ledger's.
func measure(except int64) levels {
	runtime.GC()
	runtime.GC() // a sync.Pool lasts through one
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	open, _ := os.ReadDir("/dev/fd")
	return levels{int64(m.HeapAlloc) - except, runtime.NumGoroutine(), len(open)}
}

func (l levels) String() string {
	descriptors := "descriptors not counted"
	if l.descriptors > 0 {
		descriptors = fmt.Sprint(l.descriptors, " descriptors")
	}
	return fmt.Sprintf("heap %d KiB, %d goroutines, %s", l.heap>>10, l.goroutines, descriptors)
}

func (l levels) grownSince(first levels) error {
	if l.heap > first.heap+heapSlack || l.goroutines > first.goroutines || l.descriptors > first.descriptors {
		return fmt.Errorf("something leaks: after the first tenth, %v; at the end, %v", first, l)
	}
	return nil
}
