package transport

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/policy"
)

// router finds the downstream of each request. Its table is replaced whole, so
// a call never sees half an update.
type router struct {
	hooks     *hooks
	limiters  map[string]Limiter
	endpoints endpointSets

	hasAttemptLayers bool
	borrows          bool // it has no policy of its own, and takes that of the layers around it

	updating sync.Mutex
	table    atomic.Pointer[table]
}

type table struct {
	routes    *route.Table
	byRoute   []*downstream
	patternOf []uint16 // for each route, the value of exchange.route
	fallback  *downstream
	byName    map[string]*downstream // the default policy's name is ""
	warnings  map[route.Route]bool
}

func (t *table) downstream(route int) *downstream {
	if route < 0 {
		return t.fallback
	}
	return t.byRoute[route]
}

func (r *router) resolve(x *exchange) {
	t := r.table.Load()
	written, resolved := t.routes.Find(x.call.method, x.req.URL)
	taken := written.Index
	if taken != resolved.Index && t.downstream(taken).policy.Keyed && !t.downstream(resolved.Index).policy.Keyed {
		taken = resolved.Index // Keyed must be true of both
	}
	x.to, x.route, x.routeReads = t.downstream(taken), 0, written.Read && resolved.Read
	if taken >= 0 {
		x.route = t.patternOf[taken]
	}
	x.host = x.to.state.hosts.Get(route.Host(x.req.URL))
}

// routesToOtherKeys reports whether a layer has moved a keyed write to a path whose own route
// treats keys differently. A route for a whole host says nothing, since the layer may only
// have added a prefix to the path that the caller's route names.
func (r *router) routesToOtherKeys(x *exchange) bool {
	t := r.table.Load()
	_, found := t.routes.Find(x.method(), x.req.URL)
	if found.Index < 0 || t.patternOf[found.Index] == 0 {
		return false
	}
	to, own := t.byRoute[found.Index], &x.to.policy
	if to.name == x.to.name || to.patterns[t.patternOf[found.Index]-1] == "/" {
		return false
	}
	return own.Keyed && (!to.policy.Keyed || to.policy.Key != own.Key)
}

func (r *router) update(fallback policy.Policy, routes []policy.Route) error {
	if err := fallback.Validate(); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	if err := policy.ValidateRoutes(routes...); err != nil {
		return err
	}
	matches := make([]route.Route, len(routes))
	for i, rt := range routes {
		matches[i] = route.Route{Name: rt.Name, Host: rt.Host, Method: rt.Method, PathPrefix: rt.PathPrefix, Reads: rt.Reads}
	}
	next := &table{routes: route.NewTable(matches), fallback: r.newDownstream("", fallback)}
	next.byName = map[string]*downstream{"": next.fallback}
	for _, rt := range routes {
		d := next.byName[rt.Name]
		if d == nil {
			d = r.newDownstream(rt.Name, rt.Policy)
			next.byName[rt.Name] = d
		}
		d.limitRule.perHost = d.limitRule.perHost && !route.IsOneHost(rt.Host)
		d.routeHosts = append(d.routeHosts, rt.Host)
		next.patternOf = append(next.patternOf, d.addPattern(rt.PathPrefix))
		next.byRoute = append(next.byRoute, d)
	}
	for i, rt := range routes {
		if owner := next.byName[rt.LimitsOf]; rt.LimitsOf != "" {
			next.byRoute[i].limitRule, next.byRoute[i].limitOwner = owner.limitRule, owner
		}
	}
	if err := cmp.Or(r.checkLimiters(next), r.hooks.checkNames(next)); err != nil {
		return err
	}
	next.warnings = warn(matches, r.table.Load())
	r.install(next)
	return nil
}

// addPattern returns the value of exchange.route for a route's path. A small
// number keeps the exchange small; a downstream's routes beyond it go unnamed.
func (d *downstream) addPattern(path string) uint16 {
	if path == "" || len(d.patterns) == math.MaxUint16 {
		return 0
	}
	d.patterns = append(d.patterns, path)
	return uint16(len(d.patterns))
}

// pattern returns the path of the exchange's route, or "".
func (x *exchange) pattern() string {
	if x.route == 0 {
		return ""
	}
	return x.to.patterns[x.route-1]
}

// warn logs each route that is probably misspelt, unless the table that is being
// replaced had it too. It uses the default logger, because a transport without
// an observer needs the warning just as much.
func warn(routes []route.Route, previous *table) map[route.Route]bool {
	warned := map[route.Route]bool{}
	for _, rt := range routes {
		advice := route.Warning(rt)
		if advice == "" {
			continue
		}
		warned[rt] = true
		if previous == nil || !previous.warnings[rt] {
			slog.Warn("saferetry: a route is probably misspelt", "downstream", rt.Name, "advice", advice)
		}
	}
	return warned
}

func (r *router) checkLimiters(t *table) error {
	for name, limiter := range r.limiters {
		switch d := t.byName[name]; {
		case limiter == nil:
			return fmt.Errorf("WithLimiter(%q): the limiter is nil", name)
		case d == nil:
			return fmt.Errorf("WithLimiter(%q): no route has that name", name)
		case d.limitOwner != d:
			return fmt.Errorf("WithLimiter(%q): it shares the limits of %q, so give the limiter to that", name, d.limitOwner.name)
		}
	}
	return nil
}

// install hands each downstream the state of its namesake, and starts using t.
func (r *router) install(t *table) {
	r.updating.Lock()
	defer r.updating.Unlock()
	previous := r.table.Load()
	for name, d := range t.byName {
		if previous != nil && previous.byName[name] != nil {
			d.state = previous.byName[name].state
		} else {
			d.state = newState()
		}
		d.configureState()
	}
	r.table.Store(t)
}
