package transport

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/policy"
)

// Observe is [WithObserver] for a transport that is already running. The observer
// hears events until stop is called.
func (t *Transport) Observe(observe func(context.Context, Event)) (stop func()) {
	if observe == nil {
		return func() {}
	}
	return t.router.hooks.observers.add(observe)
}

// Policies returns the policy in force for each downstream, with its defaults
// filled in. The name of the default policy is "".
func (t *Transport) Policies() map[string]policy.Policy {
	named := t.router.table.Load().byName
	policies := make(map[string]policy.Policy, len(named))
	for name, d := range named {
		policies[name] = d.policy
	}
	return policies
}

type observer struct{ observe func(context.Context, Event) }

// observers is a list that calls read without a lock.
type observers struct {
	changing sync.Mutex
	list     atomic.Pointer[[]*observer]
}

func (o *observers) all() []*observer {
	if list := o.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (o *observers) add(observe func(context.Context, Event)) (remove func()) {
	added := &observer{observe}
	o.change(func(list []*observer) []*observer { return append(list, added) })
	return func() {
		o.change(func(list []*observer) []*observer {
			return slices.DeleteFunc(list, func(other *observer) bool { return other == added })
		})
	}
}

func (o *observers) change(edit func([]*observer) []*observer) {
	o.changing.Lock()
	defer o.changing.Unlock()
	o.list.Store(new(edit(slices.Clone(o.all()))))
}
