package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// keyHolder has a transfer under every key already, and rejects each write with the given answer.
func keyHolder(status int, text string) http.RoundTripper {
	return served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, text)
		}
	}))
}

func findingByKey() transport.Option {
	return transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
		return policy.Applied, reply(http.StatusOK), nil
	})
}

func TestNoLookupSpeaksForAKeyWhoseConflictNamesAnotherRequest(t *testing.T) {
	for text, want := range map[string]policy.Outcome{
		`{"name":"invalid_idempotent_request"}`:                          policy.Unknown,
		`{"type":"idempotency_key_already_used_error"}`:                  policy.Unknown,
		`Same idempotency key used with a different request payload.`:    policy.Unknown,
		`Idempotency key payload mismatch`:                               policy.Unknown,
		`The request body does not match that of this idempotency key`:   policy.Unknown,
		`Idempotency keys can only be used with the same parameters`:     policy.Unknown,
		`{"code":"idempotency_key_reused_with_different_payload"}`:       policy.Unknown,
		`{"code":"IDEMPOTENCY_KEY_PARAMETER_MISMATCH"}`:                  policy.Unknown,
		`{"code":"IdempotentParameterMismatch"}`:                         policy.Unknown,
		`{"code":"idempotency_key_already_used"}`:                        policy.Succeeded,
		`{"code":"idempotency_key_different_request_in_progress"}`:       policy.Succeeded,
		`A resource has already been created with this idempotency key`:  policy.Succeeded,
		`This idempotency key is already used. Use a different key.`:     policy.Succeeded,
		`A different request with this idempotency key is in progress`:   policy.Succeeded,
		`{"error":"duplicate request","idempotency_key":"key-mismatch"}`: policy.Succeeded,
	} {
		for _, status := range []int{http.StatusConflict, http.StatusLocked} {
			for name, begin := range map[string]func(context.Context, string) (context.Context, *policy.Operation){"Begin": policy.Begin, "Resume": policy.Resume} {
				if name == "Begin" && status != http.StatusConflict {
					continue // the key is said to be new, so any rejection that speaks of it means reuse
				}
				namedBubble(t, fmt.Sprint(text, status, name), func(t *testing.T) {
					p := quickToSettle(true)
					if status == http.StatusLocked {
						p.Answers.InProgress = policy.Statuses(status)
					}
					ctx, _ := begin(t.Context(), "key-mismatch")

					e := callThrough(over(keyHolder(status, text), p, findingByKey()), request(ctx, http.MethodPost, apiURL, "amount=150"))

					e.want(t, want, 4)
				})
			}
		}
	}
}

func TestALookupStillSpeaksForARandomKeyWhoseBodyHasChanged(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		conflict := jobAnswer{status: http.StatusConflict, body: "Idempotency key used with a different payload"}
		rt := over(&jobServer{answers: []jobAnswer{{status: 502}, conflict}}, quickToSettle(true), findingByKey())
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "amount=150")).want(t, policy.Succeeded, 4)
	})
}

func TestATicketKeepsThatItsKeyWasReused(t *testing.T) {
	for key, want := range map[string]policy.Outcome{"order-9": policy.Unknown, "": policy.Succeeded} {
		for _, later := range []string{"an outage", "the key expires"} {
			namedBubble(t, key+","+later, func(t *testing.T) {
				p := quickToSettle(true)
				p.Key.Retention = time.Hour
				reused := jobAnswer{status: http.StatusUnprocessableEntity, body: "Idempotency key used with a different payload"}
				rt := over(&jobServer{answers: []jobAnswer{{status: 502}, reused, {status: 503}}}, p, findingByKey())
				ctx, op := policy.Begin(t.Context(), key)
				var saved string
				op.OnTicket(func(_ context.Context, ticket string) error { saved = ticket; return nil })
				callThrough(rt, request(ctx, http.MethodPost, apiURL, "amount=150")).want(t, policy.Unknown, 2)
				if later == "the key expires" {
					time.Sleep(time.Hour)
				}

				ctx, _, err := policy.Restore(t.Context(), saved)
				e := callThrough(rt, request(ctx, http.MethodPost, apiURL, "amount=150"))

				if err != nil || e.Outcome != want {
					t.Errorf("%v, want %v: %v", e.Outcome, want, err)
				}
			})
		}
	}
}

func TestAnInnerOperationTakesOverThatItsKeyWasReused(t *testing.T) {
	for name, begin := range map[string]func(context.Context, string) (context.Context, *policy.Operation){"Begin": policy.Begin, "Resume": policy.Resume} {
		for first, want := range map[string]policy.Outcome{"used with a different payload": policy.Unknown, "in progress": policy.Succeeded} {
			for _, lookup := range []string{"the chain's", "Do's"} {
				namedBubble(t, name+", "+first+", "+lookup, func(t *testing.T) {
					p := once(quickToSettle(true))
					api := &jobServer{answers: []jobAnswer{{status: 422, body: "Idempotency key " + first}, {status: 503}}}
					loop, _ := policy.Begin(t.Context(), "")
					ctx, _ := begin(loop, "order-9")
					callThrough(over(api, p), request(ctx, http.MethodPost, apiURL, "amount=150")).want(t, policy.Unknown, 1)

					ctx, op := begin(loop, "order-9")
					var err error
					if lookup == "Do's" {
						_, err = policy.Do(ctx, p, func(ctx context.Context) (int, error) {
							return 0, callThrough(over(api, p), request(ctx, http.MethodPost, apiURL, "amount=150")).Err()
						}, policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.Applied, 1, nil }))
					} else {
						err = callThrough(over(api, p, findingByKey()), request(ctx, http.MethodPost, apiURL, "amount=150")).Err()
					}

					if got := op.Report(err).Outcome; got != want {
						t.Errorf("%v, want %v: %v", got, want, err)
					}
				})
			}
		}
	}
}
