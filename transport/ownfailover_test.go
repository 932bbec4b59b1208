package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// twoLedgers keeps a ledger for each Host. A write to a.test is applied and answered 504.
type twoLedgers struct {
	mu     sync.Mutex
	ledger map[string]int
	keys   map[string]bool
	keyed  bool // it honours keys
	aReads int  // the status that a.test gives reads, if it is unwell
	log    []string
}

func newTwoLedgers() *twoLedgers {
	return &twoLedgers{ledger: map[string]int{}, keys: map[string]bool{}}
}

func (s *twoLedgers) total() (n int) {
	for _, c := range s.ledger {
		n += c
	}
	return n
}

func (s *twoLedgers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := 200
	switch key := r.Header.Get("Idempotency-Key"); {
	case r.Method == http.MethodPost:
		if !s.keyed || key == "" || !s.keys[r.Host+key] {
			s.ledger[r.Host]++
			s.keys[r.Host+key] = true
		}
		if r.Host == "a.test" {
			status = 504
		}
	case r.Host == "a.test" && s.aReads != 0:
		status = s.aReads
	case s.ledger[r.Host] == 0:
		status = 404
	}
	s.log = append(s.log, fmt.Sprint(r.Method, " ", r.Host, " ", status))
	w.WriteHeader(status)
}

func quickToSettle(keyed bool) policy.Policy {
	p := policy.Unkeyed()
	if keyed {
		p = policy.Keyed()
	}
	p.Timeout.Settle, p.Retry.Backoff = 5*time.Millisecond, policy.Exponential(time.Millisecond, time.Millisecond)
	return p
}

func byStatus(status int) policy.Finding {
	return map[int]policy.Finding{200: policy.Applied, 404: policy.NotFound}[status]
}

// One failover helper serves the write and its lookup: try a, and on failure b.
func TestAnErrorFromTheWritesHostIsNoAnswer(t *testing.T) {
	for _, asker := range []string{"Do", "WithLookup"} {
		for _, keyed := range []bool{false, true} {
			for _, sick := range []int{503, 429, 0} {
				namedBubble(t, "", func(t *testing.T) {
					s, p := newTwoLedgers(), quickToSettle(keyed)
					s.keyed = keyed
					s.aReads = sick
					base := baseFunc(func(req *http.Request) (*http.Response, error) {
						if sick == 0 && req.Method == http.MethodGet && req.URL.Host == "a.test" {
							return nil, io.ErrUnexpectedEOF
						}
						return served(s).RoundTrip(req)
					})
					var rt http.RoundTripper
					failover := failingOver(&rt)
					var err error
					if asker == "Do" {
						rt = over(base, p)
						_, err = policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
							return 0, failover(ctx, "POST", "/charges", "x").Err()
						}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
							return byStatus(failover(ctx, "GET", "/charges", "").Status), 0, nil
						}))
					} else {
						rt = over(base, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
							return byStatus(failover(ctx, "GET", "/charges", "").Status), reply(200), nil
						}))
						ctx, _ := policy.Begin(t.Context(), "")
						err = failover(ctx, "POST", "/charges", "x").Err()
					}
					if got := policy.OutcomeOf(err); s.total() != 1 || got == policy.Transient || got == policy.Permanent {
						t.Errorf("%s keyed=%v a=%d: %v, ledger %v", asker, keyed, sick, got, s.ledger)
					}
				})
			}
		}
	}
}

// The API's address changes between deliveries.
func TestATicketKeepsTheDoubtThatAnotherHostSeemedToLift(t *testing.T) {
	for _, keyed := range []bool{false, true} {
		namedBubble(t, "", func(t *testing.T) {
			s, p := newTwoLedgers(), quickToSettle(keyed)
			s.keyed = keyed
			rt := over(served(s), p)
			var job ticketedJob
			callThrough(rt, request(job.deliver(t), "POST", "http://a.test/charges", "x"))
			for delivery := 2; delivery <= 3; delivery++ {
				_, err := policy.Do(job.deliver(t), p, func(ctx context.Context) (int, error) {
					return 0, callThrough(rt, request(ctx, "POST", "http://b.test/charges", "x")).Err()
				}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
					return byStatus(callThrough(rt, request(ctx, "GET", "http://b.test/charges", "")).Status), 0, nil
				}))
				if policy.OutcomeOf(err) != policy.Unknown {
					t.Errorf("keyed=%v: delivery %d ended with %v", keyed, delivery, err)
				}
			}
			if s.total() != 1 {
				t.Errorf("keyed=%v: ledger %v after %q", keyed, s.ledger, s.log)
			}
		})
	}
}

// A layer puts the shop before the reference by which the API finds it.
func TestALookupSeesTheWriteAsItWasSent(t *testing.T) {
	for _, kind := range []string{"call", "attempt"} {
		for _, how := range []string{"one call", "Restore", "loop"} {
			namedBubble(t, "", func(t *testing.T) {
				ledger, lookupUp := map[string]int{}, how == "one call"
				base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					switch ref := r.Header.Get("Reference"); {
					case r.Method == http.MethodPost:
						if ledger[ref]++; ledger[ref] == 1 {
							w.WriteHeader(http.StatusGatewayTimeout)
						}
					case !lookupUp:
						w.WriteHeader(http.StatusServiceUnavailable)
					case ledger[r.URL.Query().Get("ref")] == 0:
						w.WriteHeader(http.StatusNotFound)
					}
				}))
				stamp := func(next http.RoundTripper) http.RoundTripper {
					return baseFunc(func(req *http.Request) (*http.Response, error) {
						if req.Method == http.MethodPost {
							req = req.Clone(req.Context())
							req.Header.Set("Reference", "shop1-"+req.Header.Get("Reference"))
						}
						return next.RoundTrip(req)
					})
				}
				layers := map[string]transport.Option{"call": transport.WithCallLayers(stamp), "attempt": transport.WithAttemptLayers(stamp)}[kind]
				var rt http.RoundTripper
				rt = over(base, quickToSettle(false), layers, transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
					return byStatus(callThrough(rt, request(ctx, "GET", "http://a.test/charges?ref="+write.Header.Get("Reference"), "")).Status), reply(200), nil
				}))
				var job ticketedJob
				ctx := job.deliver(t)
				charge := func() ended {
					req := request(ctx, "POST", "http://a.test/charges", "x")
					req.Header.Set("Reference", "order-9")
					return callThrough(rt, req)
				}
				got := charge()
				if lookupUp = true; how != "one call" {
					if how == "Restore" {
						ctx = job.deliver(t)
					}
					got = charge()
				}
				if ledger["shop1-order-9"] != 1 {
					t.Errorf("%s layer, %s: %v, ledger %v", kind, how, got.Outcome, ledger)
				}
			})
		}
	}
}

// Under Resume, the caller's loop tries a and then b. The earlier process charged at a.
func TestAResumedWriteIsNotSettledByOneHostOfALoop(t *testing.T) {
	for _, keyed := range []bool{false, true} {
		namedBubble(t, "", func(t *testing.T) {
			s, p := newTwoLedgers(), quickToSettle(keyed)
			s.keyed = keyed
			s.ledger["a.test"], s.keys["a.testorder-9"] = 1, true
			base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Host == "a.test" {
					w.WriteHeader(http.StatusTooManyRequests)
					return
				}
				s.ServeHTTP(w, r)
			}))
			var rt http.RoundTripper
			rt = over(base, p, transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
				return byStatus(callThrough(rt, request(ctx, "GET", write.URL.String(), "")).Status), reply(200), nil
			}))
			ctx, _ := policy.Resume(t.Context(), "order-9")
			var got ended
			for _, host := range []string{"a.test", "b.test"} {
				if got = callThrough(rt, request(ctx, "POST", "http://"+host+"/charges", "x")); got.Err() == nil {
					break
				}
			}
			if s.total() != 1 {
				t.Errorf("keyed=%v: %v, ledger %v", keyed, got.Outcome, s.ledger)
			}
		})
	}
}

func namedBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func failingOver(rt *http.RoundTripper) func(ctx context.Context, method, path, body string) ended {
	return func(ctx context.Context, method, path, body string) (e ended) {
		for _, host := range []string{"a.test", "b.test"} {
			if e = callThrough(*rt, request(ctx, method, "http://"+host+path, body)); e.Err() == nil || e.Status == 404 {
				break
			}
		}
		return e
	}
}

// The earlier process charged at a.
func TestAResumedWritesLookupThatFailsOverIsNotBelieved(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := newTwoLedgers()
		s.ledger["a.test"], s.aReads = 1, 503
		var rt http.RoundTripper
		failover := failingOver(&rt)
		rt = over(served(s), quickToSettle(false), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			return byStatus(failover(ctx, "GET", "/charges", "").Status), reply(200), nil
		}))
		ctx, _ := policy.Resume(t.Context(), "order-9")
		if got := failover(ctx, "POST", "/charges", "x"); s.total() != 1 {
			t.Errorf("%v, ledger %v after %q", got.Outcome, s.ledger, s.log)
		}
	})
}

// Host a turns writes away, so the earlier process charged at b.
func TestAResumedLoopMayHaveChargedAtItsSecondHost(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := newTwoLedgers()
		s.ledger["b.test"] = 1
		base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Host == "a.test" && r.Method == http.MethodPost {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			s.ServeHTTP(w, r)
		}))
		var rt http.RoundTripper
		rt = over(base, quickToSettle(false), transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			return byStatus(callThrough(rt, request(ctx, "GET", write.URL.String(), "")).Status), reply(200), nil
		}))
		ctx, _ := policy.Resume(t.Context(), "order-9")
		if got := failingOver(&rt)(ctx, "POST", "/charges", "x"); s.total() != 1 {
			t.Errorf("%v, ledger %v after %q", got.Outcome, s.ledger, s.log)
		}
	})
}

// The lookup reads the customer, and then the customer's charges. Only the second fails over.
func TestOneGoodReadDoesNotHideThatTheNextFailedOver(t *testing.T) {
	for name, keyed := range map[string]bool{"unkeyed": false, "keyed": true} {
		namedBubble(t, name, func(t *testing.T) {
			s := newTwoLedgers()
			s.aReads, s.keyed = 503, keyed
			base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != "/customer" {
					s.ServeHTTP(w, r)
				}
			}))
			var rt http.RoundTripper
			failover := failingOver(&rt)
			rt = over(base, quickToSettle(keyed), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				if err := failover(ctx, "GET", "/customer", "").Err(); err != nil {
					return policy.Undecided, nil, err
				}
				return byStatus(failover(ctx, "GET", "/charges", "").Status), reply(200), nil
			}))
			ctx, _ := policy.Begin(t.Context(), "")
			if got := failover(ctx, "POST", "/charges", "x"); s.total() != 1 || got.Outcome == policy.Transient {
				t.Errorf("%v, ledger %v", got.Outcome, s.ledger)
			}
		})
	}
}

// failoverLayer sends to b what a turns away with 429, or a read that it fails.
func failoverLayer(next http.RoundTripper) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests && (req.Method != http.MethodGet || resp.StatusCode != http.StatusServiceUnavailable) {
			return resp, err
		}
		resp.Body.Close()
		req = req.Clone(req.Context())
		req.URL.Host, req.Host = "b.test", "b.test"
		if req.GetBody != nil {
			req.Body, _ = req.GetBody()
		}
		return next.RoundTrip(req)
	})
}

func askWritesURL(rt *http.RoundTripper) transport.Option {
	return transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		return byStatus(callThrough(*rt, request(ctx, "GET", write.URL.String(), "")).Status), reply(200), nil
	})
}

func turningAway(s *twoLedgers, when func(*http.Request) bool) http.RoundTripper {
	return served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if when(r) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		s.ServeHTTP(w, r)
	}))
}

// The earlier process charged at a. Now a is overloaded, and a layer fails everything over to b.
func TestAResumedWriteIsNotSettledByAReadThatALayerFailsOver(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := newTwoLedgers()
		s.ledger["a.test"] = 1
		var rt http.RoundTripper
		rt = over(turningAway(s, func(r *http.Request) bool { return r.Host == "a.test" }), quickToSettle(false), transport.WithAttemptLayers(failoverLayer), askWritesURL(&rt))
		ctx, _ := policy.Resume(t.Context(), "order-9")
		if got := callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")); s.total() != 1 || got.Outcome == policy.Transient {
			t.Errorf("%v, ledger %v after %q", got.Outcome, s.ledger, s.log)
		}
	})
}

// Host a turns writes away, so the layer had the earlier process charge at b.
func TestAResumedWriteMayHaveBeenFailedOverByALayer(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := newTwoLedgers()
		s.ledger["b.test"] = 1
		var rt http.RoundTripper
		rt = over(turningAway(s, func(r *http.Request) bool { return r.Host == "a.test" && r.Method == http.MethodPost }), quickToSettle(false), transport.WithAttemptLayers(failoverLayer), askWritesURL(&rt))
		ctx, _ := policy.Resume(t.Context(), "order-9")
		if got := callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")); s.total() != 1 || got.Outcome == policy.Transient {
			t.Errorf("%v, ledger %v after %q", got.Outcome, s.ledger, s.log)
		}
	})
}

func TestTheLookupOfAResumedDoThatFailsOverIsNotBelieved(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s, p := newTwoLedgers(), quickToSettle(false)
		s.ledger["a.test"], s.aReads = 1, 503
		rt := http.RoundTripper(over(served(s), p))
		failover := failingOver(&rt)
		ctx, _ := policy.Resume(t.Context(), "order-9")
		_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) {
			return 0, failover(ctx, "POST", "/charges", "x").Err()
		}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
			return byStatus(failover(ctx, "GET", "/charges", "").Status), 0, nil
		}))
		if s.total() != 1 || policy.OutcomeOf(err) == policy.Transient {
			t.Errorf("%v, ledger %v after %q", policy.OutcomeOf(err), s.ledger, s.log)
		}
	})
}

// The earlier process charged at b, and now both hosts turn writes away.
func TestAResumedKeyStaysInDoubtAtASecondHost(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := newTwoLedgers()
		s.keyed, s.ledger["b.test"], s.keys["b.testorder-9"] = true, 1, true
		var rt http.RoundTripper
		rt = over(turningAway(s, func(r *http.Request) bool { return r.Method == http.MethodPost }), quickToSettle(true), askWritesURL(&rt))
		ctx, op := policy.Resume(t.Context(), "order-9")
		got := failingOver(&rt)(ctx, "POST", "/charges", "x")
		if o := op.Report(got.Err()).Outcome; o == policy.Transient || o == policy.Permanent {
			t.Errorf("%v, ledger %v after %q", o, s.ledger, s.log)
		}
	})
}

// The lookup searches one path twice. Only the first search fails over.
func TestASecondSearchDoesNotHideThatTheFirstFailedOver(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s := newTwoLedgers()
		s.aReads = 503
		base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "status=pending" {
				w.WriteHeader(http.StatusNotFound)
				return
			}
			s.ServeHTTP(w, r)
		}))
		var rt http.RoundTripper
		failover := failingOver(&rt)
		rt = over(base, quickToSettle(false), transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			if f := byStatus(failover(ctx, "GET", "/charges?status=paid", "").Status); f != policy.NotFound {
				return f, reply(200), nil
			}
			return byStatus(failover(ctx, "GET", "/charges?status=pending", "").Status), reply(200), nil
		}))
		if got := callThrough(rt, request(t.Context(), "POST", "http://a.test/charges", "x")); s.total() != 1 || got.Outcome == policy.Transient {
			t.Errorf("%v, ledger %v", got.Outcome, s.ledger)
		}
	})
}

func TestAResumedWriteThatKeepsToOneHostCompletes(t *testing.T) {
	for _, way := range []string{"307", "always moved", "token host"} {
		for _, asker := range []string{"Do", "WithLookup"} {
			namedBubble(t, way+","+asker, func(t *testing.T) {
				s, p := newTwoLedgers(), quickToSettle(false)
				base := served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					switch r.Host {
					case "auth.test":
					case "a.test":
						http.Redirect(w, r, "http://b.test/charges", http.StatusTemporaryRedirect)
					default:
						s.ServeHTTP(w, r)
					}
				}))
				url := map[bool]string{true: "http://b.test/charges", false: "http://a.test/charges"}[way == "token host"]
				var rt http.RoundTripper
				ask := func(ctx context.Context) policy.Finding {
					if way == "token host" {
						callThrough(rt, request(ctx, "GET", "http://auth.test/token", ""))
					}
					return byStatus(callThrough(rt, request(ctx, "GET", url, "")).Status)
				}
				var opts []transport.Option
				if way == "always moved" {
					opts = append(opts, transport.WithAttemptLayers(movingTo(func(*http.Request) string { return "b.test" })))
				}
				ctx, _ := policy.Resume(t.Context(), "order-9")
				var err error
				if asker == "Do" {
					rt = over(base, p, opts...)
					_, err = policy.Do(ctx, p, func(ctx context.Context) (int, error) {
						return 0, callThrough(rt, request(ctx, "POST", url, "x")).Err()
					}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) { return ask(ctx), 0, nil }))
				} else {
					rt = over(base, p, append(opts, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
						return ask(ctx), reply(200), nil
					}))...)
					err = callThrough(rt, request(ctx, "POST", url, "x")).Err()
				}
				if err != nil || s.total() != 1 {
					t.Errorf("%v, ledger %v after %q", err, s.ledger, s.log)
				}
			})
		}
	}
}

func TestALookupThatNamesAnEndpointIsBelievedOnlyInTheWritesKeyStore(t *testing.T) {
	us2 := policy.Endpoint{Host: "us2.pay.test", KeyStore: us1.KeyStore, Standby: true}
	for asks, believed := range map[string]bool{eu1.Host: false, us1.Host: true, us2.Host: true} {
		namedBubble(t, asks, func(t *testing.T) {
			sentToUS := 0
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				switch {
				case req.Method == http.MethodGet:
					return reply(http.StatusNotFound), nil
				case req.URL.Host == eu1.Host:
					return reply(http.StatusMisdirectedRequest), nil
				}
				if sentToUS++; sentToUS == 1 {
					return reply(http.StatusGatewayTimeout), nil
				}
				return reply(http.StatusCreated), nil
			})
			p := quickToSettle(false)
			p.Retry.MaxAttempts = 6
			var rt http.RoundTripper
			rt = over(base, p, payAt(eu1, us1, us2), lookingUpBy(func(ctx context.Context, _ *http.Request) policy.Finding {
				return byStatus(callThrough(rt, request(ctx, "GET", "http://"+asks+"/charges", "")).Status)
			}))
			if got := chargeThrough(t.Context(), rt); (sentToUS == 2) != believed || (got.Outcome == policy.Unknown) == believed {
				t.Errorf("%d sent, and got %v", sentToUS, got.Err())
			}
		})
	}
}

// The earlier process charged at a. A layer sends the lookup's reads to b, without trying a.
func TestAResumedWriteIsNotSettledByAReadThatALayerMoves(t *testing.T) {
	for _, how := range []string{"Begin", "WithLookup", "Do"} {
		namedBubble(t, how, func(t *testing.T) {
			s, p := newTwoLedgers(), quickToSettle(false)
			layer := transport.WithAttemptLayers(movingTo(func(r *http.Request) string {
				return map[bool]string{true: "b.test", false: "a.test"}[r.Method == http.MethodGet]
			}))
			var rt http.RoundTripper
			ctx, _ := policy.Begin(t.Context(), "")
			if how != "Begin" {
				s.ledger["a.test"] = 1
				ctx, _ = policy.Resume(t.Context(), "order-9")
			}
			var err error
			if how == "Do" {
				rt = over(served(s), p, layer)
				_, err = policy.Do(ctx, p, func(ctx context.Context) (int, error) {
					return 0, callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).Err()
				}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
					return byStatus(callThrough(rt, request(ctx, "GET", "http://a.test/charges", "")).Status), 0, nil
				}))
			} else {
				rt = over(served(s), p, layer, askWritesURL(&rt))
				err = callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).Err()
			}
			if s.total() != 1 || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("%v, ledger %v after %q", policy.OutcomeOf(err), s.ledger, s.log)
			}
		})
	}
}

// The lookup of a resumed Do fails over, and each read has a fresh nonce or timestamp.
func TestAResumedLookupsFailoverIsSeenThoughItsURLChanges(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		s, p := newTwoLedgers(), quickToSettle(false)
		s.ledger["a.test"], s.aReads = 1, 503
		rt := over(served(s), p)
		nonce := 0
		ctx, _ := policy.Resume(t.Context(), "order-9")
		_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) {
			return 0, callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).Err()
		}, policy.Lookup(func(ctx context.Context) (f policy.Finding, _ int, _ error) {
			for _, host := range []string{"a.test", "b.test"} {
				nonce++
				if f = byStatus(callThrough(rt, request(ctx, "GET", fmt.Sprint("http://", host, "/charges?nonce=", nonce), "")).Status); f != policy.Undecided {
					break
				}
			}
			return f, 0, nil
		}))
		if s.total() != 1 || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("%v, ledger %v after %q", policy.OutcomeOf(err), s.ledger, s.log)
		}
	})
}
