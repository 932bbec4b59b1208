package transport_test

import (
	"net/http"
	"testing"
	"time"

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

func TestAClassifierMakesNoSuccessOfAWriteThatWasNotForwarded(t *testing.T) {
	p := policy.Unkeyed()
	p.Proxy.Name = "edge"
	page := baseFunc(func(*http.Request) (*http.Response, error) {
		return reply(http.StatusNotFound, "Proxy-Status", "edge; error=destination_unavailable"), nil
	})
	rt := over(page, p, takingStatusFor(http.StatusNotFound, policy.Succeeded))
	callThrough(rt, request(t.Context(), http.MethodDelete, apiURL, "")).want(t, policy.Permanent, 1)
}
