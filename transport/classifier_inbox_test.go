package transport_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func takingStatusFor(status int, outcome policy.Outcome) transport.Option {
	return transport.WithClassifier(func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
		if resp.StatusCode == status {
			return outcome
		}
		return verdict
	})
}

func TestAClassifierDoesNotOverruleTheInbox(t *testing.T) {
	for _, c := range []struct {
		name            string
		first           passage
		takes           time.Duration
		answer, reads   int // the handler's status, and the one that the classifier changes
		as, want        policy.Outcome
		wantInTheLedger int
	}{
		{"a closed key", requestLost, 0, 201, 410, policy.Succeeded, policy.Permanent, 0},
		{"a closed key that is doubted", requestLost, 0, 201, 410, policy.Unknown, policy.Unknown, 0},
		{"work that is later declined", passes, 3 * time.Second, 402, 409, policy.Succeeded, policy.Permanent, 0},
		{"work that is later applied", passes, 3 * time.Second, 201, 409, policy.Permanent, policy.Succeeded, 1},
		{"the handler's own 409", passes, 0, 409, 409, policy.Succeeded, policy.Succeeded, 0},
		{"the replay of the handler's own 410", answerLost, 0, 410, 410, policy.Succeeded, policy.Succeeded, 0},
	} {
		for _, stacked := range []bool{false, true} {
			namedBubble(t, c.name, func(t *testing.T) {
				p := inboxWithAttempts(1)
				p.Timeout.Attempt = time.Second
				r := behindInbox(t, p, c.first)
				r.work = func(http.ResponseWriter) int {
					time.Sleep(c.takes)
					return c.answer
				}
				var base http.RoundTripper = r
				if stacked {
					base, p.Timeout.Attempt = r.rt, 10*time.Second
				}
				r.client.Transport = over(base, p, takingStatusFor(c.reads, c.as))

				got := r.charge(t.Context()).Outcome
				time.Sleep(c.takes)
				if got != c.want || r.ledger["order 9"] != c.wantInTheLedger {
					t.Errorf("got %v and the ledger %v, want %v and %d", got, r.ledger, c.want, c.wantInTheLedger)
				}
			})
		}
	}
}

func TestAClassifierDoesNotOverruleAnInboxWhoseMarkerIsLost(t *testing.T) {
	for _, c := range []struct {
		name            string
		first           passage
		takes           time.Duration
		answer, reads   int
		as, want        policy.Outcome
		wantInTheLedger int
	}{
		{"a closed key", requestLost, 0, 201, 410, policy.Succeeded, policy.Unknown, 0},
		{"work that is later declined", passes, 3 * time.Second, 402, 409, policy.Succeeded, policy.Permanent, 0},
		{"work that is later applied", passes, 3 * time.Second, 201, 409, policy.Succeeded, policy.Succeeded, 1},
		{"the handler's own 409", passes, 0, 409, 409, policy.Succeeded, policy.Succeeded, 0},
		{"the replay of the handler's own 410", answerLost, 0, 410, 410, policy.Succeeded, policy.Succeeded, 0},
	} {
		namedBubble(t, c.name, func(t *testing.T) {
			p := inboxWithAttempts(1)
			p.Timeout.Attempt = time.Second
			r := behindInbox(t, p, c.first)
			r.work = func(http.ResponseWriter) int {
				time.Sleep(c.takes)
				return c.answer
			}
			gateway := baseFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := r.RoundTrip(req)
				if err == nil {
					resp.Header.Del("Idempotent-Record")
				}
				return resp, err
			})
			r.client.Transport = over(gateway, p, takingStatusFor(c.reads, c.as))

			got := r.charge(t.Context()).Outcome
			time.Sleep(c.takes)
			if got != c.want || r.ledger["order 9"] != c.wantInTheLedger {
				t.Errorf("got %v and the ledger %v, want %v and %d", got, r.ledger, c.want, c.wantInTheLedger)
			}
		})
	}
}

func TestAClassifierMakesNoSuccessOfAWriteThatWasNotForwarded(t *testing.T) {
	p := policy.Unkeyed()
	p.Proxy.Name = "edge"
	page := baseFunc(func(*http.Request) (*http.Response, error) {
		return reply(http.StatusNotFound, "Proxy-Status", "edge; error=destination_unavailable"), nil
	})
	rt := over(page, p, takingStatusFor(http.StatusNotFound, policy.Succeeded))
	callThrough(rt, request(t.Context(), http.MethodDelete, apiURL, "")).want(t, policy.Permanent, 1)
}

// failingStore goes down as the first answer is saved.
type failingStore struct {
	innerRecords
	down bool
}

type innerRecords = driver.Records

func (s *failingStore) Records() driver.Records { return s }

func (s *failingStore) Claim(ctx context.Context, terms driver.Terms) (driver.Claim, driver.Record, error) {
	if s.down {
		return nil, driver.Record{}, io.ErrUnexpectedEOF
	}
	claim, record, err := s.innerRecords.Claim(ctx, terms)
	return failingClaim{claim, s}, record, err
}

func (*failingStore) Transactional() bool { return true }

type failingClaim struct {
	driver.Claim
	store *failingStore
}

// Save loses the acknowledgement of a commit.
func (c failingClaim) Save(ctx context.Context, state driver.State, answer []byte) error {
	_ = c.Claim.Save(ctx, state, answer)
	c.store.down = true
	return io.ErrUnexpectedEOF
}

func TestAnInboxThatCouldNotRecordItsWorkLeavesDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		answers policy.Answers
		options []transport.Option
	}{
		"a classifier": {options: []transport.Option{takingStatusFor(503, policy.Transient)}},
		"a refusal":    {answers: policy.Answers{Refusals: policy.Statuses(503)}},
		"a throttle":   {answers: policy.Answers{Throttles: policy.Statuses(503)}},
	} {
		for down, want := range map[bool]policy.Outcome{false: policy.Unknown, true: policy.Transient} {
			namedBubble(t, name, func(t *testing.T) {
				p := policy.Inbox()
				p.Answers = c.answers
				store := &failingStore{innerRecords: inbox.NewMemoryStore().Records(), down: down}
				box, err := inbox.New(store, func(*http.Request) string { return "user" }, inbox.WithLogger(slog.New(slog.DiscardHandler)))
				if err != nil {
					t.Fatal(err)
				}
				charges := 0
				base := served(box.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges++ })))
				got := callThrough(over(base, p, c.options...), request(t.Context(), http.MethodPost, apiURL, "order 9"))
				if got.Outcome != want || (charges == 0) != down {
					t.Errorf("got %v with %d charges, want %v", got.Outcome, charges, want)
				}
			})
		}
	}
}

func TestAProblemThatBreaksOffMayBeTheInboxsDoubt(t *testing.T) {
	lost := iotest.ErrReader(io.ErrUnexpectedEOF)
	for _, c := range []struct {
		contentType, start string
		rest               io.Reader
		want               policy.Outcome
	}{
		{"application/problem+json", "", lost, policy.Unknown},
		{"application/problem+json", `{"type":"urn:saferetry:inbox:not-re`, lost, policy.Unknown},
		{"application/problem+json", `{"type":"urn:saferetry:inbox:store-unavailable",`, lost, policy.Transient},
		{"application/problem+json", "", http.NoBody, policy.Transient},
		{"text/html", "", lost, policy.Transient},
	} {
		p := policy.Keyed()
		p.Retry.MaxAttempts, p.Answers.Refusals = 1, policy.Statuses(503)
		base := baseFunc(func(*http.Request) (*http.Response, error) {
			resp := reply(503, "Content-Type", c.contentType)
			resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(c.start), c.rest))
			return resp, nil
		})
		if got := callThrough(over(base, p), request(t.Context(), http.MethodPost, apiURL, "order 9")); got.Outcome != c.want {
			t.Errorf("%s %q: got %v, want %v", c.contentType, c.start, got.Outcome, c.want)
		}
	}
}

func TestAClassifierDoesNotTakeAReusedKeyForTheHandlersRejection(t *testing.T) {
	for first, want := range map[int]policy.Outcome{201: policy.Unknown, 422: policy.Transient} {
		namedBubble(t, http.StatusText(first), func(t *testing.T) {
			r := behindInbox(t, inboxWithAttempts(1))
			r.work = func(http.ResponseWriter) int { return first }
			r.client.Transport = over(r, inboxWithAttempts(1), takingStatusFor(422, policy.Transient))
			deliver := func(body string) policy.Outcome {
				ctx, _ := policy.Begin(t.Context(), "order-9")
				return exchangeWith(r.client, request(ctx, http.MethodPost, apiURL, body)).Outcome
			}
			got := deliver("order 9 at noon")
			if got == policy.Succeeded {
				got = deliver("order 9 at one")
			}
			if got != want {
				t.Errorf("got %v and the ledger %v, want %v", got, r.ledger, want)
			}
		})
	}
}

func TestAClassifierDoesNotTakeAnUnknownOutcomeForTheHandlersError(t *testing.T) {
	namedBubble(t, "the handler gives up in silence", func(t *testing.T) {
		box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "user" },
			inbox.WithTimeout(time.Second), inbox.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			t.Fatal(err)
		}
		base := served(box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })))
		rt := over(base, policy.Inbox(), takingStatusFor(500, policy.Transient))
		if got := callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "order 9")); got.Outcome != policy.Unknown {
			t.Errorf("got %v, want unknown", got.Outcome)
		}
	})
}

func TestARecordThatIsTooLongToReadIsNotFetchedAgainAndAgain(t *testing.T) {
	inOwnBubble(t, func(t *testing.T) {
		box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "user" })
		if err != nil {
			t.Fatal(err)
		}
		guarded, sends := box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"id":1,"result":"`+strings.Repeat("x", 100<<10)+`"}`)
		})), 0
		base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sends++
			guarded.ServeHTTP(w, r)
		}))
		p := policy.Inbox()
		p.Answers.Errors = "jsonrpc"
		if got := callThrough(over(base, p), request(t.Context(), http.MethodPost, apiURL, "order 9")); got.Outcome != policy.Unknown || sends != 2 {
			t.Errorf("got %v after %d sends, want Unknown after 2", got.Outcome, sends)
		}
	})
}
