package transport_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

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
