package transport_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestALookupBySearchTakesAnEmptyListForNotFound(t *testing.T) {
	// The first POST is lost before the charge, and the second after it.
	var posts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPost:
			posts.Add(1)
			w.WriteHeader(http.StatusBadGateway)
		case posts.Load() < 2 || r.FormValue("order") != "9":
			fmt.Fprint(w, `[]`)
		default:
			fmt.Fprint(w, `[{"id":1}]`)
		}
	}))
	defer server.Close()
	api, host, client := server.URL, server.Listener.Addr().String(), &http.Client{}
	defer client.CloseIdleConnections()

	lookup := func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		order := write.Header.Get("Order-Id")
		if write.Method != http.MethodPost || write.URL.Path != "/charges" || order == "" {
			return policy.Undecided, nil, nil // not a write that this lookup can find
		}
		query := url.Values{"order": {order}}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, api+"/charges?"+query.Encode(), nil)
		if err != nil {
			return policy.Undecided, nil, err
		}
		resp, err := client.Do(req)
		if err != nil || resp.StatusCode != http.StatusOK {
			return policy.Undecided, resp, err
		}
		defer resp.Body.Close()
		var charges []json.RawMessage
		if err := json.NewDecoder(resp.Body).Decode(&charges); err != nil {
			return policy.Undecided, nil, err
		}
		if len(charges) == 0 {
			return policy.NotFound, nil, nil
		}
		body := io.NopCloser(bytes.NewReader(charges[0])) // what the caller will read
		return policy.Applied, &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: body}, nil
	}

	p := briefly(policy.Unkeyed())
	p.Timeout.Settle = time.Millisecond
	payments := policy.Route{Name: "payments", Host: host, Policy: p}
	client.Transport = transport.MustNew(policy.Unkeyed(), transport.WithRoutes(payments), transport.WithLookup("payments", lookup))
	req := request(t.Context(), http.MethodPost, api+"/charges", "amount=5")
	req.Header.Set("Order-Id", "9")
	got := exchangeWith(client, req)
	got.want(t, policy.Succeeded, 2)
	if got.body != `{"id":1}` {
		t.Errorf("the caller read %q, want the charge", got.body)
	}

	refund := request(t.Context(), http.MethodPost, api+"/refunds", "amount=5")
	refund.Header.Set("Order-Id", "9")
	exchangeWith(client, refund).want(t, policy.Unknown, 1)
}
