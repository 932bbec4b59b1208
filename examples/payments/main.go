// Payments charges a faulty server through real sockets, and prints from the
// server's ledger what each of several clients did to its customers.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/saferetry/saferetry/transport/transporttest"
)

// A scene is one part of the demo. It adds its own faults to the server's config.
type scene func(w io.Writer, server transporttest.Config) error

func main() {
	for _, play := range []scene{compareClients, followOneCall, rideOutOutage} {
		if err := play(os.Stdout, transporttest.Config{}); err != nil {
			fmt.Fprintln(os.Stderr, "payments:", err)
			os.Exit(1)
		}
	}
}

// chargeFor is the body of an order's charge, by which the ledger knows it.
func chargeFor(order int) string {
	return fmt.Sprintf(`{"order":%d,"cents":1250}`, order)
}

// charge posts one charge, with a key of the caller's own unless key is empty.
// The response's body is already closed.
func charge(client *http.Client, url string, order int, key string) (*http.Response, error) {
	req, err := http.NewRequest(http.MethodPost, url+"/charges", strings.NewReader(chargeFor(order)))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	resp, err := client.Do(req)
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection is reused
		resp.Body.Close()
	}
	return resp, err
}
