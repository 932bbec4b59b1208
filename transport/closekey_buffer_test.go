package transport_test

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

func TestACloseHasTheWritesBodyAfterItsBufferIsReused(t *testing.T) {
	for _, c := range []struct {
		name     string
		oldInbox bool
		first    passage
		early    bool // the buffer is reused before the first close, and not during it
	}{
		{name: "an old inbox runs the close", oldInbox: true, first: requestLost},
		{name: "a new inbox has the answer", first: answerLost},
		{name: "it is reused at once", first: answerLost, early: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := inboxWithAttempts(1)
				r := behindInbox(t, p)
				if c.oldInbox {
					r.forgetProtocol()
				}
				pooled := []byte("order 9")
				r.network = func(n int, _ bool) passage {
					if n == 1 {
						copy(pooled, "order 8")
					}
					return []passage{c.first, requestLost, passes}[min(n, 2)]
				}

				_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
					req, _ := http.NewRequestWithContext(ctx, http.MethodPost, apiURL, bytes.NewReader(pooled))
					resp, err := r.client.Do(req)
					if err == nil {
						_ = resp.Body.Close()
					}
					if c.early {
						copy(pooled, "order 8")
					}
					return 0, err
				})
				if got := policy.OutcomeOf(err); got != policy.Succeeded || !maps.Equal(r.ledger, map[string]int{"order 9": 1}) {
					t.Errorf("got %v and the ledger %v, want Succeeded and one charge for order 9", got, r.ledger)
				}
			})
		})
	}
}
