package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// lookingUp returns a client for a server that ignores keys, but can be asked
// whether it has an order's charge.
func lookingUp() contender {
	p := briefly(policy.Unkeyed())
	p.Timeout.Settle = 20 * time.Millisecond // this server holds no request back
	wrap := func(api *transporttest.Server) http.RoundTripper {
		client := &http.Client{}
		lookup := func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			return findCharge(ctx, client, api, write)
		}
		client.Transport = transport.MustNew(p, transport.WithBase(api.Base()), transport.WithLookup("", lookup))
		return client.Transport
	}
	return contender{"saferetry, with lookup", wrap, noKey, reportedOutcome}
}

// findCharge asks the server about a charge. The question meets the same faults as
// any request. The test server has no search, so its ledger stands in for the answer's body.
func findCharge(ctx context.Context, client *http.Client, api *transporttest.Server, write *http.Request) (policy.Finding, *http.Response, error) {
	if write.Method != http.MethodPost || write.URL.String() != api.URL+"/charges" {
		return policy.Undecided, nil, nil // not a write that this lookup can find
	}
	sent, err := io.ReadAll(write.Body)
	if err != nil {
		return policy.Undecided, nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, api.URL+"/charges?like="+url.QueryEscape(string(sent)), nil)
	if err != nil {
		return policy.Undecided, nil, err
	}
	resp, err := client.Do(req)
	switch {
	case err != nil:
		return policy.Undecided, nil, err
	case resp.StatusCode/100 != 2:
		return policy.Undecided, resp, fmt.Errorf("status %d", resp.StatusCode)
	case slices.ContainsFunc(api.Arrivals(), func(a transporttest.Arrival) bool { return a.Applied && a.Body == string(sent) }):
		return policy.Applied, resp, nil
	}
	return policy.NotFound, resp, nil
}
