package traps_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	h2 "github.com/saferetry/saferetry/test/wire/rawhttp2"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// go-retryablehttp is behind telling which errors can heal, and the refusal of it as a base.

func TestRetryablehttpSeesOnlySomeErrorsThatCannotHeal(t *testing.T) {
	plain, base := forgetful(t)
	failure := func(target string, spoil func(*http.Request)) error {
		req := post(t.Context(), target, "")
		spoil(req)
		_, err := send(base, req)
		return err
	}
	asItIs := func(*http.Request) {}
	certificate := failure(h2.Start(t, true).URL, asItIs)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](certificate); !ok {
		t.Fatalf("got %v, want a bad certificate", certificate)
	}
	tests := []struct {
		name string
		err  error
		sees bool
	}{
		{"a bad certificate", certificate, true},
		{"a bad scheme", failure("ftp://127.0.0.1", asItIs), true},
		{"a bad header", failure(plain.URL, func(r *http.Request) { r.Header.Set("X", "\n") }), true},
		{"a wrapped bad certificate", fmt.Errorf("wrapper: %w", &tls.CertificateVerificationError{Err: errOurs}), false},
		{"no host", failure("http:///", asItIs), false},
		{"a bad method", failure(plain.URL, func(r *http.Request) { r.Method = "PO ST" }), false},
		{"TLS to a plain port", failure(strings.Replace(plain.URL, "http", "https", 1), asItIs), false},
	}
	for _, tt := range tests {
		bare, _ := retryablehttp.DefaultRetryPolicy(t.Context(), nil, tt.err)
		inside, _ := retryablehttp.DefaultRetryPolicy(t.Context(), nil, &url.Error{Err: tt.err})
		if !bare || inside == tt.sees || canHeal(tt.err) {
			t.Errorf("%s (%v): it retries the bare error: %t; a *url.Error: %t; we do: %t", tt.name, tt.err, bare, inside, canHeal(tt.err))
		}
	}
}

func TestRetryablehttpReadsStatusesOtherwise(t *testing.T) {
	for status, want := range map[int]bool{408: false, 425: false, 429: true, 501: false, 502: true, 505: true} {
		if got, _ := retryablehttp.DefaultRetryPolicy(t.Context(), &http.Response{StatusCode: status}, nil); got != want {
			t.Errorf("it retries %d: %t", status, got)
		}
	}
}

func TestRetryablehttpAsABaseRepeatsAPost(t *testing.T) {
	api, base := forgetful(t, slices.Repeat([]transporttest.Fault{transporttest.ApplyThenStatus(502)}, 9)...)
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.Logger, client.RetryWaitMin, client.RetryWaitMax = base, nil, 0, 0
	if _, err := send(&retryablehttp.RoundTripper{Client: client}, post(t.Context(), api.URL, "{}")); api.Applied() != 5 {
		t.Errorf("applied %d times (%v), want 5", api.Applied(), err)
	}
}

// gobreaker is behind package circuit.

type machine = gobreaker.CircuitBreaker[struct{}]

var errIgnored = errors.New("ignored")

func newMachine(s gobreaker.Settings) *machine {
	s.IsExcluded = func(err error) bool { return errors.Is(err, errIgnored) }
	return gobreaker.NewCircuitBreaker[struct{}](s)
}

func execute(m *machine, work func() error) error {
	_, err := m.Execute(func() (struct{}, error) { return struct{}{}, work() })
	return err
}

func fail() error { return errOurs }

func TestGobreakerCountsASlowFailureOnlyWithoutAWindow(t *testing.T) {
	for interval, want := range map[time.Duration]gobreaker.State{10 * time.Second: gobreaker.StateClosed, 0: gobreaker.StateOpen} {
		synctest.Test(t, func(t *testing.T) {
			m := newMachine(gobreaker.Settings{Interval: interval, Timeout: time.Hour})
			for range 50 {
				_ = execute(m, func() error { time.Sleep(11 * time.Second); return errOurs })
			}
			if m.State() != want {
				t.Errorf("with a window of %v it is %v, want %v", interval, m.State(), want)
			}
		})
	}
}

func TestGobreakerCountsExcludedAndUnfinishedWorkAsRequests(t *testing.T) {
	m := newMachine(gobreaker.Settings{})
	_ = execute(m, fail)
	_ = execute(m, func() error { return errIgnored })
	_ = execute(m, func() error {
		if c := m.Counts(); c.Requests != 3 || c.TotalFailures != 1 || c.TotalSuccesses != 0 || c.ConsecutiveFailures != 1 {
			t.Errorf("counts: %+v", c)
		}
		return nil
	})
}

func TestGobreakerHoldsItsLockAcrossItsCallbacks(t *testing.T) {
	var m *machine
	var order []string
	asked := make(chan gobreaker.State, 1)
	m = newMachine(gobreaker.Settings{
		IsSuccessful: func(error) bool {
			order = append(order, "IsSuccessful")
			go func() { asked <- m.State() }()
			time.Sleep(5 * time.Millisecond) // a mutex is beyond synctest; too short a sleep can only pass
			return false
		},
		ReadyToTrip: func(gobreaker.Counts) bool { order = append(order, "ReadyToTrip"); return true },
		OnStateChange: func(string, gobreaker.State, gobreaker.State) {
			time.Sleep(5 * time.Millisecond)
			order = append(order, fmt.Sprint("OnStateChange, with ", len(asked), " let in"))
		},
	})
	_ = execute(m, fail)
	if got := strings.Join(order, "; "); got != "IsSuccessful; ReadyToTrip; OnStateChange, with 0 let in" || <-asked != gobreaker.StateOpen {
		t.Errorf("got %s", got)
	}
}

func TestGobreakerProbeHoldsItsSlotUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(gobreaker.Settings{Timeout: time.Second, ReadyToTrip: func(gobreaker.Counts) bool { return true }})
		_ = execute(m, fail)
		if err := execute(m, fail); !errors.Is(err, gobreaker.ErrOpenState) {
			t.Errorf("while open: %v", err)
		}
		time.Sleep(time.Second + 1)
		_ = execute(m, func() error {
			time.Sleep(24 * time.Hour)
			if err := execute(m, fail); !errors.Is(err, gobreaker.ErrTooManyRequests) {
				t.Errorf("beside a probe: %v", err)
			}
			return errIgnored
		})

		// The excluded probe gave its slot back, and one that panics is a failure.
		defer func() {
			if recover() == nil || m.State() != gobreaker.StateOpen {
				t.Errorf("after a panic it is %v", m.State())
			}
		}()
		_ = execute(m, func() error { panic("probe") })
	})
}

// x/time/rate is behind the rate limit layer.

func TestRateGivesUpEarlyWithAnErrorOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := rate.NewLimiter(rate.Every(time.Minute), 1)
		bucket.Allow()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		if err := bucket.Wait(ctx); err == nil || errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		if tokens := bucket.Tokens(); tokens != 0 {
			t.Errorf("the refused wait left %v tokens", tokens)
		}
	})
}

func TestRateWithABurstOfZeroRefusesEverything(t *testing.T) {
	if bucket := rate.NewLimiter(1000, 0); bucket.Allow() || bucket.Wait(t.Context()) == nil {
		t.Error("it let one through")
	}
}
