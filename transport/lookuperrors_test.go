package transport_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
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

// search is one request of a lookup's, and the status that it gets.
type search struct {
	body   string
	status int
}

// wantOneChargeAfter has a lookup make the searches at one URL, and overlook their errors.
func wantOneChargeAfter(t *testing.T, searches ...search) {
	t.Helper()
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			s := chargedOnceIfResumed(asker)
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path != "/search" {
					return served(s).RoundTrip(req)
				}
				body, _ := io.ReadAll(req.Body)
				at := slices.IndexFunc(searches, func(one search) bool { return one.body == string(body) })
				return reply(searches[at].status), nil
			})
			got := chargeAndAsk(t, asker, base, quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
				for _, one := range searches {
					if callThrough(rt, request(transport.AsRead(ctx), "POST", "http://a.test/search", one.body)).Status == http.StatusOK {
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

// Both pages have one URL, since the cursor is in the body. The first holds other orders' charges.
func TestAFirstPageDoesNotAnswerForASecondThatFailed(t *testing.T) {
	wantOneChargeAfter(t, search{"page=1", http.StatusPartialContent}, search{"page=2", http.StatusTooManyRequests})
}

// Both queries have one URL, as they do in GraphQL.
func TestASecondQueryDoesNotAnswerForAFirstThatFailed(t *testing.T) {
	wantOneChargeAfter(t, search{"in=recent", http.StatusServiceUnavailable}, search{"in=archive", http.StatusNotFound})
}

func TestALookupsCachedNotFoundIsNotBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var charges, reads atomic.Int32
		base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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
		var rt http.RoundTripper
		rt = over(base, settlingIn(time.Second), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			return byStatus(callThrough(rt, request(ctx, "GET", apiURL+"/9", "")).Status), nil, nil
		}))
		if got := callThrough(rt, request(t.Context(), "POST", apiURL, "9")); got.Outcome != policy.Unknown || charges.Load() != 1 {
			t.Errorf("%v with %d charges, want unknown with one", got.Outcome, charges.Load())
		}
	})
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
