// Status calls three faulty APIs on loopback, and serves the status page of its client.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/saferetry/saferetry/transport/statuspage"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8077", "the address of the page")
	lasts := flag.Duration("for", 30*time.Minute, "how long to run")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	ctx, cancel := context.WithTimeout(ctx, *lasts)
	err := serve(ctx, *address, func(url string) {
		fmt.Printf("Open %s?refresh=5\nEach API has a spell of trouble every two minutes. Press Ctrl-C to stop.\n", url)
	})
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "status:", err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, address string, ready func(url string)) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -listen", err)
	}
	defer listener.Close()
	w, err := newWorld()
	if err != nil {
		return err
	}
	defer w.close()

	mux := http.NewServeMux()
	mux.Handle("/debug/saferetry/", statuspage.Handler(w.rt))
	mux.Handle("/{$}", http.RedirectHandler("/debug/saferetry/", http.StatusFound))
	server, served := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}, make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	ready("http://" + listener.Addr().String() + "/debug/saferetry/")

	w.run(ctx)
	_ = server.Close() // Serve reports any fault
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
