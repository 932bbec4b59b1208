package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
)

// orderDesk puts a new inbox before a handler that takes an order once, and then answers with reject.
// The order is open only if open is set.
func orderDesk(r *inboxRig, open *bool, reject http.HandlerFunc) {
	box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" }, inbox.WithMethods("POST", "DELETE"))
	if err != nil {
		r.t.Fatal(err)
	}
	r.server = box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case req.Method == http.MethodGet:
			_, _ = io.WriteString(w, `{"status":"Failed"}`)
		case *open:
			*open = false
		default:
			reject(w, req)
		}
	}))
}

// The first attempt is applied and loses its answer. If the inbox then restarts, the second is rejected because of the first.
func TestAResumedWriteIsNotSettledByARejectionPastTheInboxsMemory(t *testing.T) {
	for kind, reject := range map[string]http.HandlerFunc{
		"status": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnprocessableEntity) },
		"GraphQL": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"data":{"pay":{"payment":null,"userErrors":[{"message":"The order is not open."}]}}}`)
		},
		"job": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Operation-Location", "/jobs/2")
			w.WriteHeader(http.StatusAccepted)
		},
	} {
		for _, how := range []string{"Resume", "Begin inside Resume", "Do inside Resume", "a ticket from Resume"} {
			for restarts, want := range map[bool]policy.Outcome{true: policy.Unknown, false: policy.Permanent} {
				namedBubble(t, fmt.Sprint(kind, ",", how, ",", restarts), func(t *testing.T) {
					p, open := following(policy.Inbox()), restarts
					if kind == "GraphQL" {
						p.Answers.Errors = policy.GraphQLErrors
					}
					if how == "a ticket from Resume" {
						p = once(p)
					}
					r := behindInbox(t, p)
					orderDesk(r, &open, reject)
					r.network = func(n int, _ bool) passage {
						if n == 1 && restarts {
							orderDesk(r, &open, reject)
						}
						// GraphQL's rejection settles doubt only as a replay.
						if n == 0 || n == 1 && kind == "GraphQL" && how != "a ticket from Resume" {
							return answerLost
						}
						return passes
					}

					ctx, op := policy.Resume(t.Context(), "order-9")
					var err error
					switch how {
					case "Begin inside Resume":
						ctx, op = policy.Begin(ctx, "order-9")
					case "a ticket from Resume":
						r.charge(ctx)
						time.Sleep(time.Minute)
						ctx, op, _ = policy.Restore(t.Context(), op.Ticket())
					}
					if how == "Do inside Resume" {
						_, err = policy.Do(ctx, p, func(ctx context.Context) (int, error) { return 0, r.charge(ctx).Err() })
					} else {
						err = r.charge(ctx).Err()
					}
					wantOutcome(t, op, err, want)
				})
			}
		}
	}
}

func TestAResumedWritesFirstAttemptIsSettledWhateverTheInboxRemembers(t *testing.T) {
	for kind, reject := range map[string]http.HandlerFunc{
		"status": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) },
		"flushed job": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Operation-Location", "/jobs/2")
			w.WriteHeader(http.StatusAccepted)
			_ = http.NewResponseController(w).Flush()
		},
	} {
		namedBubble(t, kind, func(t *testing.T) {
			r := behindInbox(t, policy.Inbox())
			orderDesk(r, new(bool), reject)
			slow := baseFunc(func(req *http.Request) (*http.Response, error) {
				defer time.Sleep(time.Second) // the answer is older than the inbox when it arrives
				return r.RoundTrip(req)
			})
			ctx, _ := policy.Resume(t.Context(), "order-9")
			callThrough(over(slow, following(policy.Inbox())), request(ctx, http.MethodPost, apiURL, "x")).want(t, policy.Permanent, 1)
		})
	}
}

func TestADeleteThatFindsNothingSucceedsWhateverTheInboxRemembers(t *testing.T) {
	for name, begin := range map[string]func(context.Context, string) (context.Context, *policy.Operation){"Begin": policy.Begin, "Resume": policy.Resume} {
		namedBubble(t, name, func(t *testing.T) {
			p, exists := policy.Inbox(), true
			p.Key.Methods = policy.Methods(http.MethodDelete)
			r := behindInbox(t, p)
			orderDesk(r, &exists, http.NotFound)
			r.network = func(n int, _ bool) passage {
				if n == 0 {
					return answerLost
				}
				orderDesk(r, &exists, http.NotFound)
				return passes
			}
			ctx, _ := begin(t.Context(), "order-9")
			exchangeWith(r.client, request(ctx, http.MethodDelete, apiURL, "")).want(t, policy.Succeeded, 2)
		})
	}
}
