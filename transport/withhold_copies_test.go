package transport_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// copyLedger is a keyed API. For each request its script has 'l' to apply it and lose the
// answer, '5' to apply it and answer 500, '4' for a 401, 'r' for a refused connection or 'c'
// for a bad certificate.
type copyLedger struct {
	mu     sync.Mutex
	script string
	keys   map[string]bool // those that it has applied
}

func (l *copyLedger) RoundTrip(req *http.Request) (*http.Response, error) {
	l.mu.Lock()
	var fault byte
	if l.script != "" {
		fault, l.script = l.script[0], l.script[1:]
	}
	if fault != '4' && fault != 'r' && fault != 'c' {
		l.keys[req.Header.Get("Idempotency-Key")] = true
	}
	l.mu.Unlock()
	switch fault {
	case '4':
		return reply(401), nil
	case 'r':
		return nil, policy.Mark(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, policy.Transient)
	case 'c':
		return nil, policy.Mark(errBadCertificate, policy.Permanent)
	case '5':
		return reply(500), nil
	case 'l':
		time.Sleep(2 * time.Second)
		return nil, io.ErrUnexpectedEOF
	}
	return reply(200), nil
}

func sendCopy(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Body, _ = req.GetBody()
	return next.RoundTrip(req)
}

// sendsTwice is a layer that sends a second copy after a second, and returns that one's result.
func sendsTwice(awaitFirst bool) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			var first sync.WaitGroup
			first.Go(func() {
				if resp, err := sendCopy(next, req); err == nil {
					_ = resp.Body.Close()
				}
			})
			if awaitFirst {
				defer first.Wait()
			}
			time.Sleep(time.Second)
			return sendCopy(next, req)
		})
	}
}

// keepsFirstFailure is a layer that tries again, and returns the first result if that fails too.
func keepsFirstFailure(next http.RoundTripper) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := sendCopy(next, req)
		if err == nil && resp.StatusCode == http.StatusOK {
			return resp, nil
		}
		if second, secondErr := sendCopy(next, req); secondErr == nil {
			return second, nil
		}
		return resp, err
	})
}

// inEachPlace runs a test on a chain that makes one attempt, with the layer in each of its places.
func inEachPlace(t *testing.T, layer transport.Layer, script string, test func(*testing.T, http.RoundTripper, *copyLedger)) {
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1
	for _, with := range layerOptions {
		inOwnBubble(t, func(t *testing.T) {
			defer time.Sleep(time.Minute) // for a copy that is still in flight
			api := &copyLedger{script: script, keys: map[string]bool{}}
			test(t, over(api, p, with(layer)), api)
		})
	}
}

func TestACleanFailureOfOneCopyIsHiddenWhileAnotherIsInDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		layer   transport.Layer
		scripts []string
	}{
		"the other is in flight": {sendsTwice(false), []string{"l4", "lr"}},
		"the other ends later":   {sendsTwice(true), []string{"l4", "lr"}},
		"the other is a retry":   {keepsFirstFailure, []string{"4l", "rl"}},
	} {
		for _, script := range c.scripts {
			inEachPlace(t, c.layer, script, func(t *testing.T, rt http.RoundTripper, api *copyLedger) {
				chargeAgainIfClean(t.Context(), rt, apiURL)
				if len(api.keys) != 1 {
					t.Errorf("%s, %q: %d applied", name, script, len(api.keys))
				}
			})
		}
	}
}

func TestTheResultOfALayersCopyIsReturnedIfItMisleadsNobody(t *testing.T) {
	for script, status := range map[string]int{"44": 401, "45": 500, "r5": 500, "4": 200} {
		inEachPlace(t, keepsFirstFailure, script, func(t *testing.T, rt http.RoundTripper, _ *copyLedger) {
			if got := callThrough(rt, request(t.Context(), "POST", apiURL, "charge")); got.err != nil || got.Status != status {
				t.Errorf("%q: status %d and %v, want %d", script, got.Status, got.err, status)
			}
		})
	}
	inEachPlace(t, keepsFirstFailure, "rr", func(t *testing.T, rt http.RoundTripper, _ *copyLedger) {
		if got := callThrough(rt, request(t.Context(), "POST", apiURL, "charge")); !errors.Is(got.err, syscall.ECONNREFUSED) {
			t.Errorf("two refused connections ended with %v", got.err)
		}
	})
	inEachPlace(t, sendsTwice(false), "l4", func(t *testing.T, rt http.RoundTripper, _ *copyLedger) {
		ctx, _ := policy.Begin(t.Context(), "")
		if got := callThrough(rt, request(ctx, "POST", apiURL, "charge")); got.err != nil || got.Outcome != policy.Unknown {
			t.Errorf("in an operation it is %v with %v, want Unknown with the 401", got.Outcome, got.err)
		}
	})
}

func TestARejectionIsReturnedWhileAMirrorIsInDoubt(t *testing.T) {
	mirror := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			shadow := req.Clone(req.Context())
			shadow.URL.Host, shadow.Host = "shadow.test", "shadow.test"
			defer sendCopy(next, shadow) //nolint:errcheck // its answer is lost
			return sendCopy(next, req)
		})
	}
	inEachPlace(t, mirror, "4l", func(t *testing.T, rt http.RoundTripper, _ *copyLedger) {
		if got := callThrough(rt, request(t.Context(), "POST", apiURL, "charge")); got.err != nil {
			t.Errorf("it ended with %v, want the 401", got.err)
		}
	})
}

func TestAFailoverLayersFirstErrorIsHiddenAfterDoubt(t *testing.T) {
	failover := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			_, first := sendCopy(next, req)
			req = req.Clone(req.Context())
			req.URL.Host, req.Host = "standby.test", "standby.test"
			resp, err := sendCopy(next, req)
			if err != nil {
				return nil, errors.Join(first, err)
			}
			return resp, nil
		})
	}
	inEachPlace(t, failover, "rl", func(t *testing.T, rt http.RoundTripper, api *copyLedger) {
		if chargeAgainIfClean(t.Context(), rt, apiURL); len(api.keys) != 1 {
			t.Errorf("%d applied", len(api.keys))
		}
	})
}

var (
	errTokenExpired   = errors.New("the token has expired")
	errBadCertificate = errors.New("bad certificate")
)

// failingAt401 puts the layer above one that makes an error of a 401.
func failingAt401(layer transport.Layer) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return layer(baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusUnauthorized {
				_ = resp.Body.Close()
				return nil, errTokenExpired
			}
			return resp, err
		}))
	}
}

// triesTwice is a layer that tries again after an error, and returns what it makes of two.
func triesTwice(combine func(first, second error) error) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, first := sendCopy(next, req)
			if first == nil {
				return resp, nil
			}
			resp, second := sendCopy(next, req)
			if second == nil {
				return resp, nil
			}
			return nil, combine(first, second)
		})
	}
}

func TestALayersErrorForOneCopysRejectionIsHiddenWhileAnotherIsInDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		layer  transport.Layer
		script string
	}{
		"the other is in flight": {sendsTwice(false), "l4"},
		"the other ends later":   {sendsTwice(true), "l4"},
		"the other is a retry":   {keepsFirstFailure, "4l"},
		"the errors are joined":  {triesTwice(func(first, second error) error { return errors.Join(first, second) }), "4l"},
	} {
		inEachPlace(t, failingAt401(c.layer), c.script, func(t *testing.T, rt http.RoundTripper, api *copyLedger) {
			if got := callThrough(rt, request(t.Context(), "POST", apiURL, "charge")); errors.Is(got.err, errTokenExpired) {
				callThrough(rt, request(t.Context(), "POST", apiURL, "charge"))
			}
			if len(api.keys) != 1 {
				t.Errorf("%s: %d applied", name, len(api.keys))
			}
		})
	}
}

func TestALayersErrorStillMatchesIfItMisleadsNobody(t *testing.T) {
	wrapsLast := triesTwice(func(_, second error) error { return fmt.Errorf("with a new token: %w", second) })
	for script, want := range map[string]error{"44": errTokenExpired, "4l": io.ErrUnexpectedEOF} {
		inEachPlace(t, failingAt401(wrapsLast), script, func(t *testing.T, rt http.RoundTripper, _ *copyLedger) {
			if got := callThrough(rt, request(t.Context(), "POST", apiURL, "charge")); !errors.Is(got.err, want) {
				t.Errorf("%q: got %v, want %v", script, got.err, want)
			}
		})
	}
}

func TestACallLayersFirstErrorIsHiddenWhileAnyAttemptIsInDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		attempts int
		script   string
		clean    error
	}{
		"the server dies after the write":    {3, "lrrr", syscall.ECONNREFUSED},
		"a 401 follows the lost answer":      {2, "l44", errTokenExpired},
		"a layer further down fails at 401":  {1, "4l", errTokenExpired},
		"the first copy's certificate fails": {1, "cl", errBadCertificate},
	} {
		inOwnBubble(t, func(t *testing.T) {
			p := policy.Keyed()
			p.Retry.MaxAttempts = c.attempts
			api := &copyLedger{script: c.script, keys: map[string]bool{}}
			auth := failingAt401(func(next http.RoundTripper) http.RoundTripper { return next })
			rt := over(api, p, transport.WithCallLayers(keepsFirstFailure), transport.WithAttemptLayers(auth))
			if got := callThrough(rt, request(t.Context(), "POST", apiURL, "charge")); errors.Is(got.err, c.clean) {
				callThrough(rt, request(t.Context(), "POST", apiURL, "charge"))
			}
			if len(api.keys) != 1 {
				t.Errorf("%s: %d applied", name, len(api.keys))
			}
		})
	}
}
