package transport_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// searchFor lists the charges. It checks the error and the status, as the manual's search does.
func searchFor(ctx context.Context, rt http.RoundTripper) policy.Finding {
	resp, err := (&http.Client{Transport: rt}).Do(request(ctx, "GET", "http://a.test/charges", ""))
	if err != nil {
		return policy.Undecided
	}
	defer resp.Body.Close()
	var found struct{ Data []int }
	if resp.StatusCode != http.StatusOK || json.NewDecoder(resp.Body).Decode(&found) != nil {
		return policy.Undecided
	}
	if len(found.Data) == 0 {
		return policy.NotFound
	}
	return policy.Applied
}

func TestAnErrorUnderA200IsNoAnswerToALookup(t *testing.T) {
	for format, failure := range map[policy.ErrorFormat]string{
		"slack":   `{"ok":false,"error":"internal_error"}`,
		"graphql": `{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]}`,
	} {
		for _, asker := range askers {
			namedBubble(t, string(format)+","+asker, func(t *testing.T) {
				s, p := chargedOnceIfResumed(asker), quickToSettle(false)
				p.Answers.Errors = format
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.Method != http.MethodGet {
						return served(s).RoundTrip(req)
					}
					resp := reply(http.StatusOK, "Content-Type", "application/json")
					resp.Body = io.NopCloser(strings.NewReader(failure))
					return resp, nil
				})
				if got := chargeAndAsk(t, asker, base, p, searchFor); s.total() != 1 {
					t.Errorf("ledger %v, and got %s", s.ledger, got)
				}
			})
		}
	}
}

// The search is a POST without AsRead, so the chain refuses it.
func TestALookupWhoseSearchWasRefusedIsNotBelieved(t *testing.T) {
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			s := chargedOnceIfResumed(asker)
			got := chargeAndAsk(t, asker, served(s), quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
				if callThrough(rt, request(ctx, "POST", "http://a.test/charges/search", "order=9")).Status == http.StatusOK {
					return policy.Applied
				}
				return policy.NotFound
			})
			if s.total() != 1 {
				t.Errorf("ledger %v, and got %s", s.ledger, got)
			}
		})
	}
}

func TestALookupWhoseAnswerBrokeOffIsNotBelieved(t *testing.T) {
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			s := chargedOnceIfResumed(asker)
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method != http.MethodGet {
					return served(s).RoundTrip(req)
				}
				resp := reply(http.StatusOK)
				resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(`[{"id":`), iotest.ErrReader(io.ErrUnexpectedEOF)))
				return resp, nil
			})
			got := chargeAndAsk(t, asker, base, quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
				resp, err := (&http.Client{Transport: rt}).Do(request(ctx, "GET", "http://a.test/charges", ""))
				if err != nil {
					return policy.Undecided
				}
				defer resp.Body.Close()
				var charges []struct{ ID int }
				if _ = json.NewDecoder(resp.Body).Decode(&charges); len(charges) == 0 {
					return policy.NotFound
				}
				return policy.Applied
			})
			if s.total() != 1 {
				t.Errorf("ledger %v, and got %s", s.ledger, got)
			}
		})
	}
}

// Both pages have one URL, since the cursor is in the body.
func TestAFirstPageDoesNotAnswerForASecondThatFailed(t *testing.T) {
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			s := chargedOnceIfResumed(asker)
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path != "/search" {
					return served(s).RoundTrip(req)
				}
				if page, _ := io.ReadAll(req.Body); string(page) == "page=1" {
					return reply(http.StatusPartialContent), nil // other orders' charges
				}
				return reply(http.StatusTooManyRequests), nil
			})
			got := chargeAndAsk(t, asker, base, quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
				for _, page := range []string{"page=1", "page=2"} {
					if callThrough(rt, request(transport.AsRead(ctx), "POST", "http://a.test/search", page)).Status == http.StatusOK {
						return policy.Applied
					}
				}
				return policy.NotFound
			})
			if s.total() != 1 {
				t.Errorf("ledger %v, and got %s", s.ledger, got)
			}
		})
	}
}

// Both queries have one URL, as they do in GraphQL.
func TestASecondQueryDoesNotAnswerForAFirstThatFailed(t *testing.T) {
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			s := chargedOnceIfResumed(asker)
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path != "/search" {
					return served(s).RoundTrip(req)
				}
				if query, _ := io.ReadAll(req.Body); string(query) == "in=archive" {
					return reply(http.StatusNotFound), nil
				}
				return reply(http.StatusServiceUnavailable), nil
			})
			got := chargeAndAsk(t, asker, base, quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
				for _, query := range []string{"in=recent", "in=archive"} {
					if callThrough(rt, request(transport.AsRead(ctx), "POST", "http://a.test/search", query)).Status == http.StatusOK {
						return policy.Applied
					}
				}
				return policy.NotFound
			})
			if s.total() != 1 {
				t.Errorf("ledger %v, and got %s", s.ledger, got)
			}
		})
	}
}

func TestALookupsCachedNotFoundIsNotBelieved(t *testing.T) {
	var charges, reads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet: // a cache keeps the 404 of the first question
			if reads.Add(1) > 1 {
				w.Header().Set("Age", "1")
			}
			w.WriteHeader(http.StatusNotFound)
		case reads.Load() == 0:
			time.AfterFunc(100*time.Millisecond, func() { charges.Add(1) })
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			charges.Add(1)
		}
	}))
	defer server.Close()
	p := policy.Unkeyed()
	p.Timeout.Settle = time.Second
	client := &http.Client{}
	client.Transport = transport.MustNew(p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/charges/9", nil)
		resp, err := client.Do(req)
		switch {
		case err != nil:
			return policy.Undecided, nil, err
		case resp.StatusCode == http.StatusOK:
			return policy.Applied, resp, nil
		case resp.StatusCode == http.StatusNotFound:
			return policy.NotFound, resp, nil
		}
		return policy.Undecided, resp, nil
	}))

	resp, err := client.Post(server.URL+"/charges", "", strings.NewReader("9"))
	if err == nil {
		defer resp.Body.Close()
	}
	if rep := transport.ReportOf(resp, err); rep.Outcome != policy.Unknown || charges.Load() != 1 {
		t.Errorf("%v with %d charges, want unknown with one", rep.Outcome, charges.Load())
	}
}

func TestALookupThatIsLedToALoginPageIsNotBelieved(t *testing.T) {
	var charges atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/login":
			_, _ = io.WriteString(w, "<html>Sign in</html>")
		case r.Header.Get("Cookie") == "": // the session has expired
			http.Redirect(w, r, "/login", http.StatusFound)
		case r.Method == http.MethodPost:
			charges.Add(1)
		}
	}))
	defer server.Close()
	client := &http.Client{}
	client.Transport = transport.MustNew(policy.Unkeyed(), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/charges/9", nil)
		resp, err := client.Do(req)
		switch {
		case err != nil:
			return policy.Undecided, nil, err
		case resp.StatusCode == http.StatusOK:
			return policy.Applied, resp, nil
		case resp.StatusCode == http.StatusNotFound:
			return policy.NotFound, resp, nil
		}
		return policy.Undecided, resp, nil
	}))

	resp, err := client.Post(server.URL+"/charges", "", strings.NewReader("9"))
	if err == nil {
		defer resp.Body.Close()
	}
	if rep := transport.ReportOf(resp, err); rep.Outcome != policy.Unknown || charges.Load() != 0 {
		t.Errorf("%v with %d charges, want unknown with none", rep.Outcome, charges.Load())
	}
}
