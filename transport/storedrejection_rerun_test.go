package transport_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// unsavedStore is the store of a process that dies after each run, before it saves the answer.
type unsavedStore struct{ inbox.Store }

func (s unsavedStore) Records() driver.Records { return unsavedRecords{s.Store.Records()} }

type unsavedRecords struct{ driver.Records }

func (r unsavedRecords) Claim(ctx context.Context, terms driver.Terms) (driver.Claim, driver.Record, error) {
	claim, record, err := r.Records.Claim(ctx, terms)
	return unsavedClaim{claim}, record, err
}

type unsavedClaim struct{ driver.Claim }

func (unsavedClaim) Save(context.Context, driver.State, []byte) error { return errors.New("killed") }

// rerunShop is a downstream whose first process dies, and whose second runs abandoned work again.
type rerunShop struct {
	store    inbox.Store
	status   int    // of the second process's handler
	body     string // of that answer
	job      string // the status of its job
	cutOff   bool   // the next write is applied by the process that dies
	losing   int    // answers of the second process
	payments int
}

func (s *rerunShop) RoundTrip(req *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	if req.Method == http.MethodGet {
		_, _ = answer.WriteString(`{"status":"` + s.job + `"}`)
		return answer.Result(), nil
	}
	defer req.Body.Close()
	store, dies := s.store, s.cutOff
	if s.cutOff = false; dies {
		store = unsavedStore{store}
	}
	box, err := inbox.New(store, func(*http.Request) string { return "shop" },
		inbox.WithRerunAbandoned(), inbox.WithLease(time.Second), inbox.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if dies {
			s.payments++
			return
		}
		if s.status == http.StatusAccepted {
			w.Header().Set("Operation-Location", "/jobs/2")
		}
		w.WriteHeader(s.status)
		_, _ = io.WriteString(w, s.body)
	})).ServeHTTP(answer, req)
	if !dies {
		s.losing--
	}
	if dies || s.losing >= 0 {
		time.Sleep(time.Second)
		return nil, errors.New("the connection broke")
	}
	return answer.Result(), nil
}

func (s *rerunShop) pay(ctx context.Context) policy.Outcome {
	p := policy.Inbox()
	p.Answers.FollowAccepted, p.Answers.Errors = true, policy.GraphQLErrors
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://shop.invalid/graphql", strings.NewReader(`{"query":"mutation { pay }"}`))
	resp, err := (&http.Client{Transport: transport.MustNew(p, transport.WithBase(s))}).Do(req)
	if err == nil {
		_ = resp.Body.Close()
	}
	return transport.ReportOf(resp, err).Outcome
}

func TestAFailureBehindTheSuccessOfARerunSettlesNothing(t *testing.T) {
	const userError = `{"data":{"pay":{"order":null,"userErrors":[{"message":"the order is not open"}]}}}`
	for name, c := range map[string]struct {
		shop rerunShop
		want policy.Outcome
	}{
		"its job fails":            {rerunShop{cutOff: true, status: 202, job: "Failed"}, policy.Unknown},
		"its body has an error":    {rerunShop{cutOff: true, status: 200, body: userError}, policy.Unknown},
		"its job succeeds":         {rerunShop{cutOff: true, status: 202, job: "Succeeded"}, policy.Succeeded},
		"its body has no error":    {rerunShop{cutOff: true, status: 200, body: `{"data":{"pay":true}}`}, policy.Succeeded},
		"a first run's job fails":  {rerunShop{status: 202, job: "Failed", losing: 1}, policy.Permanent},
		"a first run has an error": {rerunShop{status: 200, body: userError, losing: 1}, policy.Permanent},
	} {
		for lost := range 2 {
			synctest.Test(t, func(t *testing.T) {
				shop := c.shop
				shop.store = inbox.NewMemoryStore()
				shop.losing += lost
				ctx, _ := policy.Begin(t.Context(), "order-9")
				if got := shop.pay(ctx); got != c.want {
					t.Errorf("%s, and %d more answers are lost: %v with %d payments, want %v", name, lost, got, shop.payments, c.want)
				}
				time.Sleep(time.Hour)
				ctx, _ = policy.Resume(t.Context(), "order-9")
				if got := shop.pay(ctx); got != c.want {
					t.Errorf("%s, and the write is resumed: %v with %d payments, want %v", name, got, shop.payments, c.want)
				}
			})
		}
	}
}
