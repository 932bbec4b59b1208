package oteltransport_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestTenantsAndPrioritiesAreCountedWithoutTheirIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := newSDK(t), once
		p.Breaker.Failures, p.Breaker.FailingFor = 1, 1
		rt := s.transport(p, baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusInternalServerError}, nil
		}))
		ctx := transport.Prioritize(transport.ForTenant(t.Context(), "acme"), policy.Background)
		call(ctx, rt, http.MethodGet, "http://a.test")
		call(ctx, rt, http.MethodGet, "http://a.test")
		s.wantCounts("saferetry.tenant_breaker.transitions", map[string]int64{"saferetry.breaker.state=open server.address=a.test": 1})
		s.wantCounts("saferetry.refusals", map[string]int64{"saferetry.priority=background saferetry.reason=the breaker is open server.address=a.test": 1})
	})
}

func TestAnOverloadIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := newSDK(t), once
		p.Bulkhead.Adaptive, p.Timeout.Attempt = true, time.Second
		rt := s.transport(p, baseFunc(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}))
		var calls sync.WaitGroup
		for range 120 {
			calls.Go(func() { call(t.Context(), rt, http.MethodGet, "http://a.test") })
			time.Sleep(10 * time.Millisecond)
		}
		calls.Wait()
		s.wantCounts("saferetry.overloads", map[string]int64{"server.address=a.test": 1})
	})
}

func TestForgottenStateIsCounted(t *testing.T) {
	s, p := newSDK(t), once
	p.Rate.PerSecond, p.Remember.Hosts = 0.001, 1
	rt := s.transport(p, answersOK)
	for i := range 3 {
		call(t.Context(), rt, http.MethodGet, fmt.Sprint("http://host", i))
	}
	s.wantCounts("saferetry.evictions", map[string]int64{"": 1})
}
