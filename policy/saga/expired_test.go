package saga_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

// dayLong keeps each key for a day, and its ledger for ever.
type dayLong struct {
	keys    map[string]time.Time
	charges int
	down    bool // it applies a write, and loses the answer
}

func (f *dayLong) knows(key string) bool { return time.Since(f.keys[key]) < 24*time.Hour }

func (f *dayLong) RoundTrip(req *http.Request) (*http.Response, error) {
	if key := policy.KeyOf(req.Context()); !f.knows(key) {
		f.keys[key] = time.Now()
		f.charges++
	}
	status := http.StatusOK
	if f.down {
		status = http.StatusGatewayTimeout
	}
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

func TestANoteSendsNothingWhenTheInquiryNoLongerFindsTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &dayLong{keys: map[string]time.Time{}, down: true}
		p := policy.Keyed()
		p.Key.Retention = 24 * time.Hour
		client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api))}
		s, err := saga.New(saga.Config[int]{Name: "checkout", Steps: []saga.Step[int]{{
			Name: "pay", Policy: p, Settle: time.Minute,
			Do: func(ctx context.Context, _ *int) error {
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://pay.test/charges", nil)
				resp, err := client.Do(req)
				if err != nil {
					return err
				}
				return resp.Body.Close()
			},
			Inquire: func(ctx context.Context, _ *int) (saga.Finding, error) {
				switch {
				case api.down:
					return saga.Undecided, errors.New("down")
				case api.knows(policy.KeyOf(ctx)):
					return saga.Applied, nil
				}
				return saga.NotFound, nil
			},
		}}})
		if err != nil {
			t.Fatal(err)
		}
		rep, _ := s.Run(t.Context(), "order-9", 0)
		time.Sleep(48 * time.Hour)
		api.down = false
		state, err := s.Resolve(rep.State, saga.Resolution[int]{Halt: rep.Halt.Number, Note: "asked the bank"}, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		if rep, _ = s.Resume(t.Context(), state); api.charges != 1 || rep.Status != saga.Halted {
			t.Errorf("%d charges, want 1 and a halt: %v", api.charges, rep)
		}
	})
}
