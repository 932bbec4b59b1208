package transport

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/tokens"
)

// hooks are the user's functions. Those that are not in byName serve every downstream.
type hooks struct {
	observers   observers
	classifiers []classifier
	checkRetry  func(context.Context, *http.Response, error) (bool, error)
	backoff     func(base, limit time.Duration, retries int, resp *http.Response) time.Duration

	byName map[string]*boundHooks
}

// boundHooks are the user's functions for one downstream.
type boundHooks struct {
	option string // one of those that named the downstream, for an error
	lookup func(context.Context, *http.Request) (policy.Finding, *http.Response, error)

	fallback    func(context.Context, *http.Request, policy.Report) (*http.Response, error)
	classifiers []classifier
	tokens      *tokens.Cache
}

var unbound boundHooks

// bind returns the hooks of the named downstream, for an option to fill in.
func (h *hooks) bind(option, downstream string) *boundHooks {
	if h.byName == nil {
		h.byName = map[string]*boundHooks{}
	}
	if h.byName[downstream] == nil {
		h.byName[downstream] = &boundHooks{option: option}
	}
	return h.byName[downstream]
}

// checkNames refuses a table that lacks a downstream which an option has named.
func (h *hooks) checkNames(t *table) error {
	if h == nil {
		return nil
	}
	for name, bound := range h.byName {
		if t.byName[name] == nil {
			return fmt.Errorf("%s(%q): no route has that name", bound.option, name)
		}
	}
	return nil
}

// bound returns the hooks of the exchange's downstream. It never returns nil.
func (x *exchange) bound() *boundHooks {
	if h := x.to.router.hooks; h != nil && h.byName[x.to.name] != nil {
		return h.byName[x.to.name]
	}
	return &unbound
}
