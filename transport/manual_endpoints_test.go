package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
	"github.com/saferetry/saferetry/transport"
)

func ExampleWithEndpoints() {
	rt, err := transport.New(policy.Keyed(), transport.WithEndpoints("pay.example.com",
		policy.Endpoint{Host: "eu1.pay.example.com", KeyStore: "eu"},
		policy.Endpoint{Host: "eu2.pay.example.com", KeyStore: "eu"},
		policy.Endpoint{Host: "us1.pay.example.com", KeyStore: "us", Standby: true},
	))
	if err != nil {
		fmt.Println(err)
		return
	}

	var discovered []policy.Endpoint // the registry has come back empty
	err = rt.SetEndpoints("pay.example.com", discovered...)
	fmt.Println(err)
	// Output: "pay.example.com" has 0 endpoints, want 1 to 1000
}

func reloadEndpoints(rt *transport.Transport, path string) error {
	endpoints, err := policyfile.LoadEndpoints(path)
	if err != nil {
		return err
	}
	return rt.UpdateEndpoints(endpoints)
}

func TestTheManualsEndpointsTakeTheCalls(t *testing.T) {
	page, err := os.ReadFile("../docs/endpoints.md")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "downstreams.yaml")
	if err := os.WriteFile(path, regexp.MustCompile("(?s)```yaml(.*?)```").FindSubmatch(page)[1], 0o600); err != nil {
		t.Fatal(err)
	}
	base := answering(reply(200))
	rt := over(base, policy.Keyed())
	if err := reloadEndpoints(rt, path); err != nil {
		t.Fatal(err)
	}
	if callThrough(rt, request(t.Context(), http.MethodGet, "https://pay.example.com/", "")); base.requests[0].Host != "eu1.pay.example.com" {
		t.Errorf("the call went to %s", base.requests[0].Host)
	}
}

type answerCache map[string]string

func (c answerCache) Get(_ context.Context, path string) (*http.Response, error) {
	if body, ok := c[path]; ok {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
	return nil, nil
}

//nolint:revive // the manual names the parameter that this fallback has no use for
func ExampleWithFallback() {
	p := policy.Unkeyed()
	p.Fallback = policy.Fallback{Body: `{"rates": []}`, ContentType: "application/json"}
	p.Retry.MaxAttempts = 1

	cache := answerCache{"/eur": `{"rates": [1.08]}`}
	cached := transport.WithFallback("rates", func(ctx context.Context, read *http.Request, failure policy.Report) (*http.Response, error) {
		return cache.Get(ctx, read.URL.Path)
	})
	routes := transport.WithRoutes(policy.Route{Name: "rates", Host: "rates.example.com", Policy: p})
	down := transport.WithBase(answering(reply(http.StatusServiceUnavailable)))
	client := &http.Client{Transport: transport.MustNew(policy.Unkeyed(), routes, cached, down)}

	for _, path := range []string{"/eur", "/chf"} {
		resp, err := client.Do(request(context.Background(), http.MethodGet, "https://rates.example.com"+path, ""))
		if err != nil {
			fmt.Println(err)
			return
		}
		if transport.ReportOf(resp, err).Fallback {
			fmt.Println("these rates may be out of date")
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		fmt.Println(string(body))
	}
	// Output:
	// these rates may be out of date
	// {"rates": [1.08]}
	// these rates may be out of date
	// {"rates": []}
}
