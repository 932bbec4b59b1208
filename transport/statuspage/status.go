package statuspage

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// status is the page's content, and its JSON. Fields may be added; any other
// change needs a new version.
type status struct {
	Version     int       `json:"version"`
	At          time.Time `json:"at"`
	Since       time.Time `json:"since"` // when the record began
	StepSeconds float64   `json:"stepSeconds"`
	Level       level     `json:"level"`

	Downstreams []downstream `json:"downstreams"`

	InDoubt       int     `json:"inDoubt"` // the writes in the record whose doubt has not been seen to end
	Writes        []doubt `json:"unknownWrites"`
	WritesOmitted int     `json:"unknownWritesOmitted"` // to keep to rows
	WritesDropped int     `json:"unknownWritesDropped"` // from the record
}

type downstream struct {
	Name    string            `json:"name"`
	Level   level             `json:"level"`
	Trouble []string          `json:"trouble,omitempty"`
	Policy  map[string]string `json:"policy"`

	Recent  recent  `json:"callsLastMinute"`
	History []tally `json:"calls,omitempty"`

	HostCount     int    `json:"hostCount"`
	HostsTroubled int    `json:"hostsInTrouble"`
	Hosts         []host `json:"hosts"`

	policy policy.Policy
}

type host struct {
	Host    string   `json:"host"`
	Level   level    `json:"level"`
	Trouble []string `json:"trouble,omitempty"`

	Breaker        circuit.State `json:"breaker"`
	Budget         float64       `json:"budget"`
	Limit          float64       `json:"adaptiveLimit"`
	InFlight       int           `json:"inFlight"`
	Queued         int           `json:"queued"`
	RateTokens     float64       `json:"rateTokens"`
	HeldSeconds    float64       `json:"heldSeconds"`
	TenantsFailing int           `json:"tenantsFailing"`
	TenantsLimited int           `json:"tenantsLimited"`

	Endpoints   int     `json:"endpoints,omitempty"`
	EndpointOf  string  `json:"endpointOf,omitempty"`
	KeyStore    string  `json:"keyStore,omitempty"`
	Standby     bool    `json:"standby,omitempty"`
	RestSeconds float64 `json:"restSeconds,omitempty"`

	Recent  recent  `json:"attemptsLastMinute"`
	History []tally `json:"attempts,omitempty"`
}

func (h *handler) status(v view, now time.Time) *status {
	s := &status{Version: 1, At: now.UTC(), Since: h.record.start.UTC(), StepSeconds: stepLength.Seconds(), Downstreams: []downstream{}}
	matches := matcher(v.Filter)

	states := map[string][]transport.HostState{}
	for rest := h.rt.Snapshot(); len(rest) > 0; {
		n := slices.IndexFunc(rest, func(s transport.HostState) bool { return s.Downstream != rest[0].Downstream })
		if n < 0 {
			n = len(rest)
		}
		states[rest[0].Downstream], rest = rest[:n], rest[n:]
	}

	policies := h.rt.Policies()
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		d := downstream{Name: name, policy: policies[name]}
		named := matches(name)
		hosts := slices.DeleteFunc(states[name], func(s transport.HostState) bool { return !named && !matches(s.Host, s.EndpointOf) })
		if len(hosts) == 0 && !named {
			continue
		}
		h.describe(&d, hosts, v.Rows, h.record.step(now))
		s.Downstreams, s.Level = append(s.Downstreams, d), max(s.Level, d.Level)
	}
	slices.SortStableFunc(s.Downstreams, func(a, b downstream) int {
		return cmp.Or(cmp.Compare(b.Level, a.Level), cmp.Compare(min(b.HostCount, 1), min(a.HostCount, 1)))
	})
	h.listWrites(s, matches, v.Rows)
	return s
}

// matcher returns a function that reports whether any text contains the filter, in any case.
func matcher(filter string) func(...string) bool {
	filter = strings.ToLower(filter)
	return func(texts ...string) bool {
		return filter == "" || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), filter) })
	}
}

// describe judges every host, and fills in the details of the worst.
func (h *handler) describe(d *downstream, states []transport.HostState, rows int, step int64) {
	type judged struct {
		index  int // in states, which are in order of name
		level  level
		recent recent
	}
	all, r := make([]judged, len(states)), h.record
	for i := range states {
		s := &states[i]
		j := judged{index: i, recent: r.recent(r.attempts, seriesName{d.Name, s.Host}, step)}
		judgeHost(s, &d.policy, j.recent, func(l level, _ func() string) { j.level = max(j.level, l) })
		if all[i] = j; j.level > well {
			d.HostsTroubled++
		}
		if s.EndpointOf != "" || len(states) > 1 && s.Endpoints == 0 {
			j.level = min(j.level, strained) // the calls say whether the downstream as a whole is failing
		}
		d.Level = max(d.Level, j.level)
	}
	slices.SortFunc(all, func(a, b judged) int {
		return cmp.Or(
			cmp.Compare(b.level, a.level),
			cmp.Compare(b.recent.Failed()+b.recent.Refused, a.recent.Failed()+a.recent.Refused),
			cmp.Compare(min(b.recent.Ended(), 1), min(a.recent.Ended(), 1)),
			cmp.Compare(a.index, b.index),
		)
	})

	d.HostCount, d.Hosts, d.Policy = len(all), []host{}, settingsOf(d.policy)
	for _, j := range all[:min(rows, len(all))] {
		row := hostOf(&states[j.index])
		row.Recent, row.History = j.recent, r.history(r.attempts, seriesName{d.Name, row.Host}, step)
		judgeHost(&states[j.index], &d.policy, j.recent, into(&row.Level, &row.Trouble))
		d.Hosts = append(d.Hosts, row)
	}
	name := seriesName{downstream: d.Name}
	d.Recent, d.History = r.recent(r.calls, name, step), r.history(r.calls, name, step)
	judgeCalls(d.Recent, into(&d.Level, &d.Trouble))
}

func hostOf(s *transport.HostState) host {
	return host{
		Host: clip(s.Host), Breaker: s.Breaker, Budget: s.Budget, Limit: s.Limit, InFlight: s.InFlight, Queued: s.Queued,
		RateTokens: s.RateTokens, HeldSeconds: s.HeldFor.Seconds(), TenantsFailing: s.TenantsFailing, TenantsLimited: s.TenantsLimited,
		Endpoints: s.Endpoints, EndpointOf: s.EndpointOf, KeyStore: s.KeyStore, Standby: s.Standby, RestSeconds: s.RestsFor.Seconds(),
	}
}

// listWrites puts the writes that are still in doubt first.
func (h *handler) listWrites(s *status, matches func(...string) bool, rows int) {
	var doubts, settled []doubt
	all, dropped := h.record.latestDoubts()
	for _, d := range all {
		switch {
		case !matches(d.Key, d.Downstream, d.Host, d.Tenant):
		case d.Later == "":
			doubts = append(doubts, d)
		default:
			settled = append(settled, d)
		}
	}
	all = slices.Concat(doubts, settled)
	shown := min(rows, len(all))
	s.InDoubt, s.Writes, s.WritesOmitted, s.WritesDropped = len(doubts), append([]doubt{}, all[:shown]...), len(all)-shown, dropped
}
