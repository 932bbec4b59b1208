package transport_test

import (
	"bytes"
	"errors"
	"log"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestEachHostOfAWildcardHasItsOwnLimitAndBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shops := policy.Policy{Rate: policy.Rate{PerSecond: 1}}
		rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithRoutes(policy.Route{Name: "shops", Host: "*.shops.test", Policy: shops}))
		get := func(host string) error { return callThrough(rt, request(t.Context(), "GET", "http://"+host, "")).err }

		began := time.Now()
		if err := errors.Join(get("a.shops.test"), get("b.shops.test"), get("a.shops.test")); err != nil || time.Since(began) != time.Second {
			t.Errorf("three calls to two shops took %v: %v", time.Since(began), err)
		}
		if err := errors.Join(rt.ForceBreaker("shops", "a.shops.test", true), get("b.shops.test")); err != nil || !errors.Is(get("a.shops.test"), circuit.ErrOpen) {
			t.Errorf("forcing one shop's breaker: %v", err)
		}
		if rt.ForceBreaker("shops", "shops.test", true) == nil || rt.ForceBreaker("shops", "*.shops.test", true) == nil {
			t.Error("a name that is not one of the wildcard's hosts was taken")
		}
	})
}

func TestAMisspeltRouteLoadsWithOneWarning(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)

	misspelt := policy.Route{Name: "shops", Host: ".shops.test", PathPrefix: "/orders/:id"}
	rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithRoutes(misspelt))
	if err := rt.Update(policy.Unkeyed(), misspelt); err != nil {
		t.Fatal(err)
	}
	if text := logged.String(); strings.Count(text, "*.shops.test") != 1 || strings.Count(text, "/orders/{id}") != 1 {
		t.Errorf("logged %s", text)
	}
}
