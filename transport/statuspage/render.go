package statuspage

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/policy"
)

//go:embed page.html
var pageSource string

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"plot":    plotOf,
		"count":   count[int],
		"seconds": func(s float32) string { return brief(time.Duration(float64(s) * float64(time.Second))) },
		"title":   func(name string) string { return cmp.Or(name, "default policy") },
		"clock":   func(t time.Time) string { return t.Format("2006-01-02 15:04:05") },
	}).Parse(pageSource))
})

// A page that is too long to read is also slow to load.
const (
	mostDownstreamsOnPage = 50
	mostRowsOnPage        = 500
)

// page is what the template sees.
type page struct {
	*status
	view
	Shown  []downstream
	Hidden int // downstreams
}

func render(w io.Writer, s *status, v view) error {
	p, rows := page{status: s, view: v}, 0
	for _, d := range s.Downstreams {
		switch {
		case d.Name == "" && d.HostCount == 0 && len(s.Downstreams) > 1: // every call has a route
		case len(p.Shown) == mostDownstreamsOnPage || rows >= mostRowsOnPage:
			p.Hidden++
		default:
			d.Hosts = d.Hosts[:min(len(d.Hosts), mostRowsOnPage)]
			p.Shown, rows = append(p.Shown, d), rows+len(d.Hosts)
		}
	}
	return pageTemplate().Execute(w, p)
}

// Troubled counts the downstreams that are not well.
func (p page) Troubled() (n int) {
	for _, d := range p.Downstreams {
		if d.Level > well {
			n++
		}
	}
	return n
}

// Link returns the address of this view with one parameter changed, or removed if value is "".
func (p page) Link(name, value string) string {
	query := url.Values{"q": {p.Filter}, "rows": {strconv.Itoa(p.Rows)}, "refresh": {strconv.Itoa(p.Refresh)}}
	query.Set(name, value)
	for name, values := range query {
		if values[0] == "" || name == "refresh" && values[0] == "0" || name == "rows" && values[0] == strconv.Itoa(defaultRows) {
			delete(query, name)
		}
	}
	return "?" + query.Encode()
}

// Ago says how long before the page was made something happened.
func (p page) Ago(t time.Time) string { return p.At.Sub(t).Round(time.Second).String() + " ago" }

// Summary gives the settings that matter most in an incident.
func (d downstream) Summary() string {
	p, parts := &d.policy, []string{"unkeyed"}
	if p.Keyed {
		parts[0] = "keyed"
	}
	return strings.Join(append(parts, count(p.Retry.MaxAttempts, "attempt"),
		d.Policy["timeout.attempt"]+" each", d.Policy["timeout.total"]+" in all"), ", ")
}

// Facts lists a host's breaker, budget and limits.
func (d downstream) Facts(h host) (facts []string) {
	p := &d.policy
	add := func(applies bool, format string, values ...any) {
		if applies {
			facts = append(facts, fmt.Sprintf(format, values...))
		}
	}
	add(h.Endpoints > 0, "%s", count(h.Endpoints, "endpoint"))
	add(h.EndpointOf != "", "endpoint of %s", h.EndpointOf)
	add(h.KeyStore != "", "key store %s", h.KeyStore)
	add(h.Standby, "standby")
	add(h.Endpoints == 0 && !p.Breaker.Disabled, "breaker %s", h.Breaker)
	add(h.Limit > 0, "adaptive limit %.1f", h.Limit)
	if h.EndpointOf == "" {
		add(!p.Retry.Budget.Disabled, "budget %.0f of %d", h.Budget, p.Retry.Budget.Tokens)
		addLimits(add, p, h)
	}
	return facts
}

func addLimits(add func(bool, string, ...any), p *policy.Policy, h host) {
	add(p.Bulkhead.MaxInFlight > 0, "in flight %d of %d", h.InFlight, p.Bulkhead.MaxInFlight)
	add(p.Bulkhead.MaxQueue > 0, "queued %d of %d", h.Queued, p.Bulkhead.MaxQueue)
	add(p.Rate.PerSecond > 0, "rate %g/s, %.0f tokens", p.Rate.PerSecond, h.RateTokens)
}

// Omitted counts the hosts that are not shown.
func (d downstream) Omitted() int { return d.HostCount - len(d.Hosts) }
