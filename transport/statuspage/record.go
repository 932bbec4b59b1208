package statuspage

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// These bound the record's memory.
const (
	mostSeries  = 2000 // of hosts, and again of downstreams
	mostDoubts  = 200
	longestText = 300 // in bytes; no valid host or key is longer
)

// record is what the page remembers of a transport's events.
type record struct {
	start time.Time

	mu       sync.Mutex
	attempts seriesMap // by downstream and host
	calls    seriesMap // by downstream
	doubts   []*doubt  // oldest first
	byKey    map[writeName]*doubt
	dropped  int // doubts that have made room for later ones
}

type seriesName struct{ downstream, host string }

type seriesMap map[seriesName]*series

type writeName struct{ downstream, tenant, key string }

// doubt is a write whose call ended Unknown.
type doubt struct {
	At         time.Time     `json:"at"`
	Downstream string        `json:"downstream"`
	Host       string        `json:"host"`
	Method     string        `json:"method"`
	Route      string        `json:"route,omitempty"`
	Key        string        `json:"key"`
	Tenant     string        `json:"tenant,omitempty"`
	Attempts   int           `json:"attempts"`
	Status     int           `json:"status,omitempty"`
	Reason     policy.Reason `json:"reason"`

	// Later is the outcome of a later call with this key, if that ended the doubt.
	Later string `json:"later,omitempty"`
}

func newRecord(start time.Time) *record {
	return &record{start: start, attempts: seriesMap{}, calls: seriesMap{}, byKey: map[writeName]*doubt{}}
}

func (r *record) step(now time.Time) int64 { return int64(max(now.Sub(r.start), 0) / stepLength) }

func (r *record) observe(_ context.Context, e transport.Event) {
	t, reason := one(e.Outcome, e.Duration), e.Reason
	switch e.Kind {
	case transport.EventAttempt, transport.EventCall:
		if reason == policy.ReasonPending && e.Kind == transport.EventAttempt {
			t = one(policy.Succeeded, e.Duration) // a stream has begun, and its call will say how it ended
		}
		if t.Failed() == 0 || e.Kind == transport.EventAttempt {
			reason = ""
		}
	case transport.EventRefusal:
		t = tally{Refused: 1}
	default:
		return
	}

	now := time.Now()
	step := r.step(now)
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.Kind == transport.EventCall {
		r.calls.add(seriesName{downstream: e.Downstream}, step, t, reason)
		r.noteWrite(e, now)
		return
	}
	r.attempts.add(seriesName{e.Downstream, e.Host}, step, t, reason)
	if e.EndpointOf != "" && e.EndpointOf != e.Host {
		r.attempts.add(seriesName{e.Downstream, e.EndpointOf}, step, t, reason)
	}
}

func (m seriesMap) add(name seriesName, now int64, t tally, reason policy.Reason) {
	s := m[name]
	if s == nil {
		if len(name.host) > longestText || len(m) >= mostSeries && !m.makeRoom(keepUntil(now, t)) {
			return
		}
		s, name.host = new(series), strings.Clone(name.host)
		m[name] = s
	}
	s.add(now, t, reason)
}

// makeRoom drops the least valuable of a few series, if that is worth less than
// the newcomer. So a host in trouble displaces a healthy one, and not the reverse.
func (m seriesMap) makeRoom(newcomer int64) bool {
	var victim seriesName
	least, sampled := newcomer, 0
	for name, s := range m {
		if s.keepUntil < least {
			victim, least = name, s.keepUntil
		}
		if sampled++; sampled == 8 {
			break
		}
	}
	if least < newcomer {
		delete(m, victim)
	}
	return least < newcomer
}

func (r *record) noteWrite(e transport.Event, now time.Time) {
	earlier := r.byKey[writeName{e.Downstream, clip(e.Tenant), clip(e.Key)}]
	if e.Outcome != policy.Unknown || classify.IsRead(e.Method) {
		if earlier != nil && (e.Outcome == policy.Succeeded || e.SettledBy != "") {
			earlier.Later = e.Outcome.String()
		}
		return
	}

	attempts := e.Attempt
	if earlier != nil {
		if earlier.Later == "" {
			attempts += earlier.Attempts // a repeat that is refused has none of its own
		}
		r.forget(earlier)
	} else if len(r.doubts) == mostDoubts {
		settled := slices.IndexFunc(r.doubts, func(d *doubt) bool { return d.Later != "" })
		if r.forget(r.doubts[max(settled, 0)]); settled < 0 {
			r.dropped++
		}
	}
	own := func(text string) string { return strings.Clone(clip(text)) }
	d := &doubt{
		At: now.UTC(), Downstream: e.Downstream, Host: own(e.Host), Method: own(e.Method), Key: own(e.Key), Tenant: own(e.Tenant),
		Route: e.Route, Attempts: attempts, Status: e.Status, Reason: e.Reason,
	}
	r.doubts = append(r.doubts, d)
	if d.Key != "" {
		r.byKey[writeName{d.Downstream, d.Tenant, d.Key}] = d
	}
}

func (r *record) forget(d *doubt) {
	r.doubts = slices.DeleteFunc(r.doubts, func(other *doubt) bool { return other == d })
	delete(r.byKey, writeName{d.Downstream, d.Tenant, d.Key})
}

func clip(text string) string { return text[:min(len(text), longestText)] }

// latestDoubts returns copies, newest first, and the number that has been dropped.
func (r *record) latestDoubts() (doubts []doubt, dropped int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range slices.Backward(r.doubts) {
		doubts = append(doubts, *d)
	}
	return doubts, r.dropped
}

func (r *record) recent(in seriesMap, name seriesName, now int64) recent {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := in[name]; s != nil {
		return s.recent(now)
	}
	return recent{}
}

// history returns a tally for each step, oldest first, or nil if there is no series.
func (r *record) history(in seriesMap, name seriesName, now int64) []tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := in[name]; s != nil {
		return slices.Collect(s.tallies.last(steps, now))
	}
	return nil
}
