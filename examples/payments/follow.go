package main

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func followOneCall(w io.Writer, server transporttest.Config) error {
	fmt.Fprint(w, "2. One call, attempt by attempt\n\n")
	server.Plan = transporttest.Plan{Script: []transporttest.Fault{dropped, refused}}

	fmt.Fprintln(w, "   Keyed, to a server that honours keys")
	if err := follow(w, server, policy.Keyed()); err != nil {
		return err
	}
	server.IgnoreKeys = true
	fmt.Fprintln(w, "   Unkeyed, to a server that ignores them")
	return follow(w, server, policy.Unkeyed())
}

// follow makes one call, and prints each attempt as the server and the client saw it.
func follow(w io.Writer, server transporttest.Config, p policy.Policy) error {
	api, err := server.Start()
	if err != nil {
		return err
	}
	defer api.Close()

	narrate := func(_ context.Context, e transport.Event) {
		switch e.Kind {
		case transport.EventAttempt:
			fmt.Fprintf(w, "     attempt %d, key %.8s   server: %-20s client: %-9s -> %v\n",
				e.Attempt, e.Key, deed(api.Arrivals(), e.Attempt), heard(e), e.Outcome)
		case transport.EventRetry:
			fmt.Fprintf(w, "       wait %d ms\n", e.Duration.Milliseconds())
		}
	}
	client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api.Base()), transport.WithObserver(narrate))}

	rep := transport.ReportOf(charge(client, api.URL, 1, ""))
	if rep.Reason != "" {
		fmt.Fprintf(w, "       no retry: %s\n", rep.Reason)
	}
	fmt.Fprintf(w, "     outcome: %v; decision: %v; charges in the ledger: %d\n\n", rep.Outcome, rep.Decision(), api.Applied())
	return nil
}

// deed says what the server did with an attempt.
func deed(ledger []transporttest.Arrival, attempt int) string {
	switch {
	case attempt > len(ledger):
		return "never saw it"
	case ledger[attempt-1].Applied:
		return "charged"
	case ledger[attempt-1].Replayed:
		return "replayed its answer"
	}
	return "refused"
}

func heard(e transport.Event) string {
	if e.Status == 0 {
		return "no answer"
	}
	return fmt.Sprint(e.Status)
}
