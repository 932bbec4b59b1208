package temporalsaga_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

func TestAKeyStaysSpentWhenOnEventPanics(t *testing.T) {
	t.Parallel()
	var charges atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if charges.Add(1) == 1 { // it charges, fails, and so forgets the key
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer api.Close()
	p := policy.Mollie()
	p.Timeout.Attempt = 2 * time.Second
	client := &http.Client{Transport: transport.MustNew(p)}
	defer client.CloseIdleConnections()

	s := newShop(t, terms{Keyed: true, Limit: p.Timeout.Attempt})
	config := s.config()
	config.Steps[0].Policy = p
	config.Steps[0].Do = func(ctx context.Context, _ *Order) error {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	config.OnEvent = func(e saga.Event) {
		if e.Err != nil {
			panic("the pager is not set up")
		}
	}
	if rep := s.work(t, config).run(t); charges.Load() != 1 || rep.Status != saga.Halted {
		t.Errorf("charged %d times: %v", charges.Load(), rep)
	}
}
