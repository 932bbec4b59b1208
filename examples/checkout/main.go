// Checkout takes seven orders through a saga, each with its own mishap, and
// prints a timeline of each:
//
//	go run -C examples/checkout .
//
// Orders, payment, inventory and shipping are HTTP services on loopback, each
// with an inbox and a SQLite file. The order service is a process of its own, so
// that it can be killed; it inherits its socket, which needs Unix.
// Start reading at saga.go.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	_ "modernc.org/sqlite"
)

func main() {
	if settings := os.Getenv(ordersVariable); settings != "" {
		if err := serveOrders(context.Background(), settings); err != nil {
			log.Fatal(err)
		}
		return
	}
	for _, s := range scenes {
		if _, err := s.play(context.Background(), timeline{os.Stdout}); err != nil {
			log.Fatalf("%s: %v", s.title, err)
		}
	}
}

// timeline is a file that every process writes whole lines to.
type timeline struct{ *os.File }

func (t timeline) say(who, what string) {
	fmt.Fprintf(t, "  %s  %-9s  %s\n", time.Now().Format("15:04:05.000"), who, what)
}
