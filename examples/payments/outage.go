package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

const (
	outage   = 2500 * time.Millisecond
	interval = 10 * time.Millisecond // between one call's end and the next one's start
	patience = 10 * time.Second      // for a charge to succeed again
)

func rideOutOutage(w io.Writer, server transporttest.Config) error {
	fmt.Fprintf(w, "3. An outage of %v, under the default breaker and retry budget\n\n", outage)
	server.Plan = transporttest.Plan{Mix: map[transporttest.Fault]float64{refused: 1}}
	api, err := server.Start()
	if err != nil {
		return err
	}
	defer api.Close()

	start := time.Now()
	say := func(what string) { fmt.Fprintf(w, "   %4.1fs  %s\n", time.Since(start).Seconds(), what) }
	narrate := func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventBreaker {
			say(fmt.Sprintf("breaker: %s -> %s", e.From, e.To))
		}
	}
	p := briefly(policy.Keyed())
	client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api.Base()), transport.WithObserver(narrate))}

	say("the server answers 503 to everything")
	unsent, down := 0, true
	for call := 1; time.Since(start) < outage+patience; call++ {
		if down && time.Since(start) >= outage {
			if err := api.SetPlan(transporttest.Plan{}); err != nil {
				return err
			}
			down = false
			say("the server recovers")
		}
		rep := transport.ReportOf(charge(client, api.URL, call, ""))
		if rep.Outcome == policy.Succeeded {
			say("a charge succeeds")
			fmt.Fprintf(w, "\n   %d calls made %d requests. The open breaker refused %d calls unsent, which were\n", call, len(api.Arrivals()), unsent)
			fmt.Fprintf(w, "   reported as %v: not charged, and safe to try later.\n", policy.Transient)
			return nil
		}
		if errors.Is(rep.Err(), circuit.ErrOpen) && rep.Outcome == policy.Transient {
			unsent++
		}
		time.Sleep(interval)
	}
	return fmt.Errorf("no charge succeeded within %v of the outage's end", patience)
}
