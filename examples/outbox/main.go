// Outbox shows a message that is delivered at least once and takes effect once.
//
// A shop commits each order with a row in its outbox (shop.go). A relay sends the
// rows through the chain, each under its id (relay.go). A points service adds 10
// points an order through the inbox (package points). The relay and the service
// are processes of their own, and are killed with SIGKILL at the worst moments.
//
//	go run .
//
// It needs a Unix-like system. The directory river has the same relay on River
// and PostgreSQL.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/saferetry/saferetry/examples/outbox/internal/demo"
	"github.com/saferetry/saferetry/examples/outbox/points"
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
		db, err := demo.OpenSQLite(args[0])
		if err != nil {
			return err
		}
		client := points.NewClient(args[1])
		client.HTTP.Transport = &doomed{next: client.HTTP.Transport, calls: 9}
		return relay(context.Background(), db, client)
	})
}

// doomed kills the relay once it has made so many calls.
type doomed struct {
	next  http.RoundTripper
	calls int
}

func (d *doomed) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := d.next.RoundTrip(req)
	if d.calls--; d.calls == 0 {
		demo.Die("after a delivery, before it deleted the row")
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
	shop, err := demo.OpenSQLite(file)
	if err != nil {
		return err
	}
	defer shop.Close()
	if _, err := shop.ExecContext(ctx, shopSchema); err != nil {
		return err
	}
	for n := range demo.Orders {
		if err := placeOrder(ctx, shop, fmt.Sprint("customer-", n%3)); err != nil {
			return err
		}
	}
	stage.KeepRunning("relay", file, stage.URL)
	return stage.Finish(func() (waiting int, err error) {
		err = shop.QueryRowContext(ctx, "SELECT count(*) FROM outbox").Scan(&waiting)
		return waiting, err
	})
}
