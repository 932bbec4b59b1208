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
	api, client := server.URL, &http.Client{}
	defer client.CloseIdleConnections()

	lookup := func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		query := url.Values{"order": {write.Header.Get("Order-Id")}}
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

	p := policy.Unkeyed()
	p.Timeout.Settle = time.Millisecond
	client.Transport = transport.MustNew(p, transport.WithLookup("", lookup))
	req := request(t.Context(), http.MethodPost, api+"/charges", "amount=5")
	req.Header.Set("Order-Id", "9")
	got := exchangeWith(client, req)
	got.want(t, policy.Succeeded, 2)
	if got.body != `{"id":1}` {
		t.Errorf("the caller read %q, want the charge", got.body)
	}
}
