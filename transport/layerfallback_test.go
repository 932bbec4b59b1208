package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var layerOptions = map[string]func(...transport.Layer) transport.Option{
	"call layer": transport.WithCallLayers, "attempt layer": transport.WithAttemptLayers,
}

func changedCopy(req *http.Request, change func(*http.Request)) *http.Request {
	copied := req.Clone(req.Context())
	copied.Body, _ = req.GetBody()
	change(copied)
	return copied
}

// fallingBack follows a rejection with a changed copy of the request, and returns the copy's answer.
func fallingBack(change func(*http.Request)) transport.Layer {
	return func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err != nil || resp.StatusCode/100 != 4 {
				return resp, err
			}
			resp.Body.Close()
			return next.RoundTrip(changedCopy(req, change))
		})
	}
}

// rejectsThenDrops rejects the first request, and loses its answer to the second.
func rejectsThenDrops(t *testing.T) *transporttest.Server {
	script := []transporttest.Fault{transporttest.Refuse(405), transporttest.ApplyThenDrop}
	return transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
}

func TestAWriteIsRepeatedOnlyAsTheMethodThatALayerSendsAllows(t *testing.T) {
	postsOnly := policy.Keyed()
	postsOnly.Key.Methods = policy.Methods("POST")
	for _, c := range []struct {
		p            policy.Policy
		called, sent string
	}{
		{policy.Unkeyed(), "PUT", "POST"}, {policy.Keyed(), "PUT", "PATCH"}, {policy.Unkeyed(), "DELETE", "POST"}, {postsOnly, "POST", "PATCH"},
	} {
		for name, with := range layerOptions {
			api := rejectsThenDrops(t)
			rt := over(api.Base(), briefly(c.p), with(fallingBack(func(req *http.Request) { req.Method = c.sent })))
			got := callThrough(rt, request(t.Context(), c.called, api.URL+"/items/9", "name=ann"))
			if got.Outcome != policy.Unknown || len(api.Arrivals()) != 2 {
				t.Errorf("%s, %s as %s: %v after %d arrivals", name, c.called, c.sent, got.Outcome, len(api.Arrivals()))
			}
		}
	}
}

func TestAPutThatALayerCarriesInAPostIsStillRepeated(t *testing.T) {
	for _, carry := range []func(*http.Request){
		func(req *http.Request) { req.Header.Set("X-HTTP-Method-Override", "PUT") },
		func(req *http.Request) { req.Header["X-HTTP-Method"] = []string{"PUT"} },
		func(req *http.Request) { req.URL.RawQuery = "_method=put" },
	} {
		for _, with := range layerOptions {
			api := rejectsThenDrops(t)
			rt := over(api.Base(), briefly(policy.Unkeyed()), with(fallingBack(func(req *http.Request) { req.Method = "POST"; carry(req) })))
			callThrough(rt, request(t.Context(), "PUT", api.URL+"/items/9", "name=ann")).want(t, policy.Succeeded, 3)
		}
	}
}

func TestAWriteThatALayerMovesToAnUnkeyedRouteIsNotRepeated(t *testing.T) {
	keyed, unkeyed := briefly(policy.Keyed()), briefly(policy.Unkeyed())
	otherHeader := keyed
	otherHeader.Key.Header = "X-Request-Id"
	for name, c := range map[string]struct {
		other    policy.Route
		arrivals int
	}{
		"unkeyed path":         {policy.Route{PathPrefix: "/v1", Policy: unkeyed}, 2},
		"path with other keys": {policy.Route{PathPrefix: "/v1", Policy: otherHeader}, 2},
		"keyed path":           {policy.Route{PathPrefix: "/v1", Policy: keyed}, 3},
		"whole host":           {policy.Route{Host: "127.0.0.1", Policy: unkeyed}, 3},
		"root path":            {policy.Route{PathPrefix: "/", Policy: unkeyed}, 3},
	} {
		for place, with := range layerOptions {
			api := rejectsThenDrops(t)
			c.other.Name = "other"
			routes := transport.WithRoutes(policy.Route{Name: "charges", Host: c.other.Host, PathPrefix: "/charges", Policy: keyed}, c.other)
			rt := over(api.Base(), unkeyed, routes, with(fallingBack(func(req *http.Request) { req.URL.Path = "/v1/charges" })))
			callThrough(rt, request(t.Context(), "POST", api.URL+"/charges", "amount=5"))
			if got := len(api.Arrivals()); got != c.arrivals {
				t.Errorf("%s, %s: %d arrivals, want %d", name, place, got, c.arrivals)
			}
		}
	}
}

func TestACopyThatALayerSendsElsewhereIsTheWriteOnlyIfItsAnswerIsReturned(t *testing.T) {
	for place, with := range layerOptions {
		for _, move := range []func(req *http.Request, otherHost string){
			func(req *http.Request, otherHost string) { req.URL.Host, req.Host = otherHost, otherHost },
			func(req *http.Request, _ string) { req.URL.Path = "/failures" },
			func(req *http.Request, _ string) { req.URL.RawQuery = "record=failure" },
		} {
			queue := transporttest.NewServer(t)
			change := func(req *http.Request) { move(req, strings.TrimPrefix(queue.URL, "http://")) }
			recording := func(next http.RoundTripper) http.RoundTripper {
				return baseFunc(func(req *http.Request) (*http.Response, error) {
					declined, err := next.RoundTrip(req)
					callThrough(next, changedCopy(req, change))
					return declined, err
				})
			}
			for want, layer := range map[policy.Outcome]transport.Layer{policy.Unknown: recording, policy.Succeeded: fallingBack(change)} {
				api := transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.Refuse(402)}}}.NewServer(t)
				ctx, op := policy.Begin(t.Context(), "")
				got := callThrough(over(api.Base(), policy.Unkeyed(), with(layer)), request(ctx, "POST", api.URL+"/charges", "amount=5"))
				if whole := op.Report(got.err).Outcome; got.Outcome != want || whole != want {
					t.Errorf("%s: the call is %v and the operation %v, want %v", place, got.Outcome, whole, want)
				}
			}
		}
	}
}

func TestADryRunThatALayerSendsFirstIsNotTheWrite(t *testing.T) {
	rehearsing := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			callThrough(next, changedCopy(req, func(req *http.Request) { req.URL.RawQuery = "dryRun=All" }))
			return next.RoundTrip(req)
		})
	}
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		req.Body.Close()
		if req.URL.RawQuery != "" {
			return reply(http.StatusOK), nil
		}
		return reply(http.StatusCreated), nil
	})
	for _, with := range layerOptions {
		rt := over(base, policy.Unkeyed(), with(rehearsing))
		callThrough(rt, request(t.Context(), "POST", apiURL, "name=web")).want(t, policy.Unknown, 1) // the write is refused as a repeat
		callThrough(rt, request(t.Context(), "PUT", apiURL, "name=web")).want(t, policy.Succeeded, 2)
	}
}

// inBackground sends a changed copy of the request, and returns once that copy has to wait.
func inBackground(next http.RoundTripper, req *http.Request, change func(*http.Request)) {
	go callThrough(next, changedCopy(req.WithContext(context.WithoutCancel(req.Context())), change))
	synctest.Wait()
}

func TestACopyThatSucceedsAfterItsLayerHasReturnedIsNotTheWrite(t *testing.T) {
	changes := map[string]func(*http.Request){
		"mirror": func(req *http.Request) { req.URL.Host, req.Host = "shadow.test", "shadow.test" },
		"audit": func(req *http.Request) {
			req.URL.Path, req.Body, req.GetBody, req.ContentLength = "/audit", io.NopCloser(strings.NewReader("log")), nil, 3
		},
	}
	for name, change := range changes {
		for place, with := range layerOptions {
			for _, c := range []struct{ copyFirst, slowObserver bool }{{true, false}, {false, false}, {true, true}, {false, true}} {
				synctest.Test(t, func(t *testing.T) {
					base := baseFunc(func(req *http.Request) (*http.Response, error) {
						req.Body.Close()
						if req.URL.String() == apiURL {
							return reply(http.StatusPaymentRequired), nil
						}
						if !c.slowObserver {
							time.Sleep(time.Second)
						}
						return reply(http.StatusOK), nil
					})
					observer := transport.WithObserver(func(_ context.Context, e transport.Event) {
						if c.slowObserver && e.Kind == transport.EventAttempt && e.Status == http.StatusOK {
							time.Sleep(time.Second)
						}
					})
					copying := func(next http.RoundTripper) http.RoundTripper {
						return baseFunc(func(req *http.Request) (*http.Response, error) {
							if c.copyFirst {
								inBackground(next, req, change)
							} else {
								defer inBackground(next, req, change)
							}
							return next.RoundTrip(req)
						})
					}
					ctx, op := policy.Begin(t.Context(), "")
					got := callThrough(over(base, briefly(policy.Keyed()), with(copying), observer), request(ctx, "POST", apiURL, "amount=5"))
					time.Sleep(time.Minute)
					if whole := op.Report(got.err).Outcome; got.Outcome != policy.Unknown || whole != policy.Unknown {
						t.Errorf("%s by a %s, %+v: the call is %v and the operation %v", name, place, c, got.Outcome, whole)
					}
				})
			}
		}
	}
}

func TestALayerMayLeaveItsSlowerCopyRunning(t *testing.T) {
	shared := briefly(policy.Keyed())
	shared.Key.Store = "payments"
	for place, with := range layerOptions {
		for name, slow := range map[string]func(*http.Request){
			"at the same host": func(req *http.Request) { req.Header.Set("Slow", "1") },
			"at another host":  func(req *http.Request) { req.Header.Set("Slow", "1"); req.URL.Host, req.Host = "b.test", "b.test" },
		} {
			for _, status := range []int{http.StatusCreated, http.StatusServiceUnavailable} {
				synctest.Test(t, func(t *testing.T) {
					fast := answering(reply(status), reply(http.StatusCreated))
					base := baseFunc(func(req *http.Request) (*http.Response, error) {
						if req.Header.Get("Slow") == "" {
							return fast.RoundTrip(req)
						}
						req.Body.Close()
						time.Sleep(time.Second)
						return reply(http.StatusCreated), nil
					})
					hedging := func(next http.RoundTripper) http.RoundTripper {
						return baseFunc(func(req *http.Request) (*http.Response, error) {
							inBackground(next, req, slow)
							return next.RoundTrip(req)
						})
					}
					ctx, op := policy.Begin(t.Context(), "")
					got := callThrough(over(base, shared, with(hedging)), request(ctx, "POST", apiURL, "amount=5"))
					time.Sleep(time.Minute)
					if whole := op.Report(got.err).Outcome; got.Outcome != policy.Succeeded || whole != policy.Succeeded {
						t.Errorf("%s, %s, first %d: the call is %v and the operation %v", place, name, status, got.Outcome, whole)
					}
				})
			}
		}
	}
}
