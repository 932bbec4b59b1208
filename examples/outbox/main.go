// Outbox shows a message that takes effect once, although both sides crash.
//
// A shop commits each order with a message in its outbox (shop.go). The outbox's
// relay sends the messages through the chain. A points service adds 10 points an
// order through the inbox (package points). The relay and the service are
// processes of their own, and are killed with SIGKILL at the worst moments.
//
//	go run .
//
// It needs a Unix-like system, and no server.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/saferetry/saferetry/examples/outbox/internal/demo"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func main() {
	playRole()
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// playRole returns only in the process that runs the demonstration.
func playRole() {
	demo.PlayPoints()
	demo.Play("relay", func(args []string) error {
		ctx := context.Background()
		db, err := demo.OpenSQLite(args[0])
		if err != nil {
			return err
		}
		chain := transport.MustNew(policy.Inbox(), transport.WithCallLayers(dieAfter(12)))
		s, err := openShop(ctx, db, args[1], &http.Client{Transport: chain})
		if err != nil {
			return err
		}
		return s.outbox.Relay(ctx)
	})
}

// dieAfter kills the relay once it has made so many deliveries.
func dieAfter(deliveries int64) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper { return &doomed{next: next, limit: deliveries} }
}

type doomed struct {
	next       http.RoundTripper
	limit      int64
	deliveries atomic.Int64
}

func (d *doomed) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := d.next.RoundTrip(req)
	if err == nil && d.deliveries.Add(1) == d.limit {
		demo.Die("after a delivery, before it recorded the result")
	}
	return resp, err
}

func run(ctx context.Context, out io.Writer) error {
	stage, err := demo.Start(ctx, out)
	if err != nil {
		return err
	}
	defer stage.Close()

	file := stage.Path("shop.db")
	db, err := demo.OpenSQLite(file)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, shopSchema); err != nil {
		return err
	}
	s, err := openShop(ctx, db, stage.URL, nil)
	if err != nil {
		return err
	}
	for n := range demo.Orders {
		if err := s.placeOrder(ctx, fmt.Sprint("customer-", n%3)); err != nil {
			return err
		}
	}
	stage.KeepRunning("relay", file, stage.URL)
	return stage.Finish(func() (waiting int, err error) {
		err = db.QueryRowContext(ctx, "SELECT count(*) FROM orders WHERE points <> 'delivered'").Scan(&waiting)
		return waiting, err
	})
}
