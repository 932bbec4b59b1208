package transport_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func wantWords(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || strings.Count(err.Error(), words) != 1 {
		t.Errorf("got %v, want it to say %q once", err, words)
	}
}

func wantNoWords(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error without %q", err, words)
	}
}

// waysIntoDoubt are bases that end each write with an error, and with a response.
func waysIntoDoubt() []http.RoundTripper {
	return []http.RoundTripper{
		baseFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }),
		answering(reply(502)),
	}
}

func TestAnUnsafeRepeatNamesTheRetention(t *testing.T) {
	p := policy.Keyed()
	p.Key.Retention = 5 * time.Second // shorter than an attempt
	synctest.Test(t, func(t *testing.T) {
		for _, base := range waysIntoDoubt() {
			ctx, op := policy.Begin(t.Context(), "")
			got := chargeThrough(ctx, over(base, p))
			got.wantReason(t, policy.ReasonUnsafe)
			wantWords(t, got.Err(), "Key.Retention")
			wantWords(t, op.Report(got.err).Err(), "Key.Retention")
			if got.Status == 0 && !errors.Is(got.err, io.ErrUnexpectedEOF) {
				t.Errorf("the error has lost its cause: %v", got.err)
			}
		}

		_, err := policy.Do(t.Context(), p, func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), io.EOF })
		wantWords(t, err, "Key.Retention")
	})
}

func TestALookupThatSettlesNothingSaysWhy(t *testing.T) {
	for words, c := range map[string]struct {
		finding policy.Finding
		err     error
		settle  time.Duration
	}{
		"the lookup failed: asking https://api.test/find":    {err: errors.New("asking https://me:secret@api.test/find?token=secret")},
		"the lookup did not settle it":                       {finding: policy.Undecided},
		"not believed without Timeout.Settle":                {finding: policy.NotFound},
		"Timeout.Settle (1m0s) is longer than the time left": {finding: policy.NotFound, settle: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Unkeyed()
			p.Timeout.Settle = c.settle
			lookup := transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				return c.finding, nil, c.err
			})
			for _, base := range waysIntoDoubt() {
				got := chargeThrough(t.Context(), over(base, p, lookup))
				got.wantReason(t, policy.ReasonUnsafe)
				wantWords(t, got.Err(), words)
				wantNoWords(t, got.Err(), "secret")
				if c.err != nil && errors.Is(got.Err(), c.err) {
					t.Error("the write's error matches the lookup's")
				}
			}

			_, err := policy.Do(t.Context(), p, func(context.Context) (int, error) { return 0, io.EOF },
				policy.Lookup(func(context.Context) (policy.Finding, int, error) { return c.finding, 0, c.err }))
			wantWords(t, err, words)
			wantNoWords(t, err, "secret")
		})
	}
}

func TestACallThatTheAttemptTimeoutCutNamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hangs := baseFunc(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		})
		got := readThrough(t.Context(), over(hangs, policy.Unkeyed()))
		wantWords(t, got.err, "timeout.attempt cuts an attempt after 10s")
		if !errors.Is(got.err, context.DeadlineExceeded) {
			t.Errorf("it is no timeout: %v", got.err)
		}

		// This write cannot be repeated, so only the total timeout ends it.
		wantNoWords(t, chargeThrough(t.Context(), over(hangs, policy.Unkeyed())).err, "timeout.attempt")
	})
}

func TestAClosedKeyAsksForANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := behindInbox(t, inboxWithAttempts(1), requestLost).charge(t.Context())
		wantWords(t, got.Err(), "the key was closed; send it again under a new key")

		gone := chargeThrough(t.Context(), over(answering(reply(410)), policy.Inbox()))
		wantNoWords(t, gone.Err(), "closed")
	})
}

func TestGiveUpSaysWhyItSentNoClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := behindInbox(t, inboxWithAttempts(1), requestLost, requestLost)
		ctx, op := policy.Begin(t.Context(), "")
		r.charge(ctx)
		over, cancel := context.WithCancel(ctx)
		cancel()
		wantWords(t, op.GiveUp(over).Err(), "no close was sent: the context given to GiveUp had ended")

		ctx, op, _ = policy.Restore(t.Context(), op.Ticket())
		wantWords(t, op.GiveUp(ctx).Err(), "send it once, and then give up")

		ctx, op = policy.Resume(t.Context(), "order-9")
		r.charge(ctx)
		wantWords(t, op.GiveUp(ctx).Err(), "which policy.Resume does not know")
		r.wantAfterAll(0, 0)
	})
	synctest.Test(t, func(t *testing.T) {
		ctx, op := policy.Begin(t.Context(), "")
		chargeThrough(ctx, over(answering(reply(502)), policy.Keyed()))
		wantWords(t, op.GiveUp(ctx).Err(), "no close was sent: a close needs a Key.Closable policy")

		ctx, outer := policy.Begin(t.Context(), "")
		ctx, op = policy.Begin(ctx, "")
		req, gone := request(ctx, "POST", apiURL, "x"), false
		req.GetBody = func() (io.ReadCloser, error) {
			if gone {
				return nil, fs.ErrNotExist
			}
			return io.NopCloser(iotest.HalfReader(strings.NewReader("x"))), nil
		}
		req.Body, _ = req.GetBody()
		callThrough(over(answering(reply(502)), once(policy.Inbox())), req)
		gone = true
		wantWords(t, outer.GiveUp(ctx).Err(), "an operation inside this one; give that one up")
		wantWords(t, op.GiveUp(ctx).Err(), "no close was sent: the request's GetBody failed")
	})
}

func TestARejectionThatStaysUnknownSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resumed := func(status int) error {
			ctx, _ := policy.Resume(t.Context(), "order-9")
			return chargeThrough(ctx, over(answering(reply(status)), policy.Keyed())).Err()
		}
		wantWords(t, resumed(402), "if a 402 always means that the key was never applied, list it in Answers.Final")
		wantWords(t, resumed(401), "an earlier attempt or process may have applied it")
		wantNoWords(t, resumed(401), "Answers.Final")
		wantNoWords(t, chargeThrough(t.Context(), over(answering(reply(402)), policy.Keyed())).Err(), "earlier")
	})
}

func TestAFullBulkheadWithoutAQueueHintsAtOpenBodies(t *testing.T) {
	p := policy.Unkeyed()
	p.Bulkhead.MaxInFlight = 1
	rt := over(answering(reply(200)), p)
	open, err := rt.RoundTrip(request(t.Context(), http.MethodGet, payURL, ""))
	if err != nil {
		t.Fatal(err)
	}
	defer open.Body.Close()

	got := readThrough(t.Context(), rt)
	wantWords(t, got.err, "until its body is closed")
	wantNoWords(t, got.err, "queue")
	if !errors.Is(got.err, transport.ErrBulkheadFull) {
		t.Errorf("got %v", got.err)
	}
}
