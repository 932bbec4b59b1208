package transport

import (
	"slices"
	"time"

	"github.com/saferetry/saferetry/transport/internal/limitheader"
	"github.com/saferetry/saferetry/transport/internal/pace"
)

// serverPace is what a server has said about its rate limits. A quota with a name
// holds back only the requests that count against it. Any other holds back all.
type serverPace struct {
	all   pace.Pacer
	named pace.Quotas
}

// turn is an attempt's pass through a serverPace.
type turn struct {
	server *serverPace // nil unless the server is followed for this attempt
	ticket pace.Ticket // for all
	passed time.Time

	waitedUntil time.Time // for its token; zero if it did not wait

	quotas  []*pace.Pacer
	tickets []pace.Ticket // for each of quotas
}

func (x *exchange) kind() pace.Kind { return pace.KindOf(x.call.method, x.req.URL.Path) }

// await waits until every pacer that concerns x lets it through.
func (t *turn) await(x *exchange) (err error) {
	t.quotas, t.tickets = t.server.named.For(x.kind()), t.tickets[:0]
	for _, pacer := range t.quotas {
		ticket, err := x.awaitServer(pacer)
		if err != nil {
			return err
		}
		t.tickets = append(t.tickets, ticket)
	}
	t.ticket, err = x.awaitServer(&t.server.all)
	t.passed = time.Now()
	return err
}

// held reports whether the server has asked for a pause that concerns x.
func (t *turn) held(x *exchange) bool {
	return t.server.all.HeldFor() > 0 || slices.ContainsFunc(t.server.named.For(x.kind()), func(p *pace.Pacer) bool { return p.HeldFor() > 0 })
}

// observe tells the pacers of an answer. A refusal is charged to the quotas that
// it shows exhausted, and to all calls if it shows none.
func (t *turn) observe(x *exchange, r *result) {
	type hold struct {
		pacer *pace.Pacer
		wait  time.Duration
	}
	var holds []hold
	for _, q := range quotasIn(r) {
		pacer := t.server.named.Learn(x.kind(), q.Name)
		if pacer != nil && !slices.Contains(t.quotas, pacer) {
			t.quotas, t.tickets = append(slices.Clip(t.quotas), pacer), append(t.tickets, pacer.Join(t.passed))
		}
		if !q.Exhausted {
			continue
		}
		if pacer == nil {
			pacer = &t.server.all
		}
		if i := slices.IndexFunc(holds, func(h hold) bool { return h.pacer == pacer }); i >= 0 {
			holds[i].wait = max(holds[i].wait, q.Reset)
		} else {
			holds = append(holds, hold{pacer, q.Reset})
		}
	}
	if r.Throttled && len(holds) == 0 {
		holds = append(holds, hold{pacer: &t.server.all})
	}
	for _, h := range holds {
		if r.Throttled && (r.RetryAfter > 0 || h.pacer == &t.server.all) {
			h.wait = r.RetryAfter // it outranks the quota's own reset
		}
		h.pacer.Observe(t.ticketFor(h.pacer), r.Throttled, min(h.wait, x.to.policy.Retry.MaxRetryAfter))
	}
}

// quotasIn returns the quotas that the headers show, and the one that a classifier named.
func quotasIn(r *result) []limitheader.Quota {
	quotas := limitheader.Quotas(r.resp.Header, time.Now())
	if name := r.quota(); name != "" {
		quotas = append(quotas, limitheader.Quota{Name: name, Exhausted: r.Throttled || r.RetryAfter > 0, Reset: r.RetryAfter})
	}
	return quotas
}

func (t *turn) ticketFor(pacer *pace.Pacer) pace.Ticket {
	if i := slices.Index(t.quotas, pacer); i >= 0 {
		return t.tickets[i]
	}
	return t.ticket
}
