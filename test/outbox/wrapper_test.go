package outbox_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// wrapper is what a client does with a POST. It has a chain, and a plain transport.
type wrapper func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error)

// around returns a client whose other requests, and so the relay's probes, go to the chain.
func (w wrapper) around(t *testing.T, p policy.Policy) *http.Client {
	chain, plain := client(t, p).Transport, new(http.Transport)
	t.Cleanup(plain.CloseIdleConnections)
	return &http.Client{Transport: roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method != http.MethodPost {
			return chain.RoundTrip(req)
		}
		return w(req, chain, plain)
	})}
}

func pastTheChain(req *http.Request, _, plain http.RoundTripper) (*http.Response, error) {
	return plain.RoundTrip(req)
}

func underItsOwnOperation(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
	ctx, _ := policy.Begin(req.Context(), "")
	return chain.RoundTrip(req.WithContext(ctx))
}

// directFirst keeps a copy of the body, and falls back on the chain.
func directFirst(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
	}
	if resp, err := plain.RoundTrip(post(req.Context(), req.URL.String(), string(body))); err == nil {
		return resp, nil
	}
	return chain.RoundTrip(post(req.Context(), req.URL.String(), string(body)))
}

func withAnotherBody(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
	body, _ := io.ReadAll(req.Body)
	signed, req := post(req.Context(), req.URL.String(), "signed "+string(body)), req.Clone(req.Context())
	req.Body, req.GetBody, req.ContentLength = signed.Body, signed.GetBody, signed.ContentLength
	return chain.RoundTrip(req)
}

func TestWrappedClientNeitherRepeatsAMessageNorMisjudgesIt(t *testing.T) {
	type script = []transporttest.Fault
	lost, busy := transporttest.ApplyThenDrop, transporttest.Refuse(429)
	t.Parallel()
	for name, c := range map[string]struct {
		wrap    wrapper
		body    string
		script  script
		want    outbox.State
		applied int
	}{
		"its own operation, answer lost":         {underItsOwnOperation, "charge", script{lost}, outbox.InDoubt, 1},
		"its own operation, throttled":           {underItsOwnOperation, "charge", script{busy}, outbox.Delivered, 1},
		"its own operation, declined":            {underItsOwnOperation, "charge", script{transporttest.Refuse(402)}, outbox.Rejected, 0},
		"past the chain":                         {pastTheChain, "charge", nil, outbox.Delivered, 1},
		"past the chain, answer lost":            {pastTheChain, "charge", script{lost}, outbox.InDoubt, 1},
		"past the chain, with no body":           {pastTheChain, "", script{lost}, outbox.InDoubt, 1},
		"another body, throttled":                {withAnotherBody, "charge", script{busy}, outbox.Delivered, 1},
		"a copy past the chain, then declined":   {directFirst, "charge", script{lost, transporttest.Refuse(402)}, outbox.InDoubt, 1},
		"no body past the chain, then declined":  {directFirst, "", script{lost, transporttest.Refuse(402)}, outbox.InDoubt, 1},
		"no body past the chain, then throttled": {directFirst, "", script{lost, busy}, outbox.InDoubt, 1},
		"no body past the chain, then applied":   {directFirst, "", script{transporttest.Drop}, outbox.Delivered, 1},
		"past the chain, with no context": {func(req *http.Request, _, plain http.RoundTripper) (*http.Response, error) {
			return plain.RoundTrip(req.WithContext(context.Background()))
		}, "charge", script{lost}, outbox.InDoubt, 1},
		"past the chain once that has failed": {func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
			if resp, err := chain.RoundTrip(req); err == nil {
				resp.Body.Close()
			}
			req = req.Clone(req.Context())
			req.Body, _ = req.GetBody()
			return plain.RoundTrip(req)
		}, "charge", script{busy, lost}, outbox.InDoubt, 1},
		"the chain once the other way has failed": {func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
			if resp, err := plain.RoundTrip(req); err == nil {
				return resp, nil
			}
			req = req.Clone(req.Context())
			req.Body, _ = req.GetBody()
			return chain.RoundTrip(req)
		}, "charge", script{lost}, outbox.InDoubt, 1},
		"declined, though a copy is accepted": {func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
			resp, err := chain.RoundTrip(req)
			mirrored := req.Clone(req.Context())
			mirrored.Body, _ = req.GetBody()
			if resp, err := chain.RoundTrip(mirrored); err == nil {
				resp.Body.Close()
			}
			return resp, err
		}, "charge", script{transporttest.Refuse(402)}, outbox.InDoubt, 1},
		"built anew, with another path": {func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
			anew, _ := http.NewRequestWithContext(req.Context(), req.Method, req.URL.String()+"/v2", req.Body)
			return chain.RoundTrip(anew)
		}, "charge", nil, outbox.Delivered, 1},
		"logged afterwards": {func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
			resp, err := chain.RoundTrip(req)
			body, _ := req.GetBody()
			_, _ = io.Copy(io.Discard, body)
			return resp, err
		}, "charge", script{busy}, outbox.Delivered, 1},
		"answered without being read": {func(req *http.Request, _, _ http.RoundTripper) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}, nil
		}, "charge", nil, outbox.InDoubt, 0},
		"with no context": {func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
			return chain.RoundTrip(req.WithContext(context.Background()))
		}, "charge", script{lost}, outbox.GivenUp, 0},
		"as a read": {func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
			return chain.RoundTrip(req.WithContext(transport.AsRead(req.Context())))
		}, "charge", script{lost}, outbox.GivenUp, 0},
	} {
		t.Run(name, func(t *testing.T) {
			d, server := sqlite(t), unkeyedServer(t, c.script...)
			settings := config{Client: c.wrap.around(t, policy.Unkeyed())}
			if c.want == outbox.GivenUp {
				settings.GiveUpAfter = 100 * time.Millisecond
			}
			s := openShop(t, d, settings)
			id := s.add(message(server.URL, c.body))
			s.start()
			if s.ends(id, c.want); server.Applied() != c.applied {
				t.Errorf("the ledger is %v, want %d applied", server.Arrivals(), c.applied)
			}
		})
	}
}

func TestALayersOwnWriteIsNotTakenForTheMessage(t *testing.T) {
	t.Parallel()
	declined := transporttest.Refuse(402)
	for name, c := range map[string]struct {
		charge, audit transporttest.Fault
		want          outbox.State
	}{
		"the message is declined":       {declined, transporttest.Succeed, outbox.InDoubt},
		"the layer's write is declined": {transporttest.Succeed, declined, outbox.Delivered},
	} {
		t.Run(name, func(t *testing.T) {
			d, server, audit, auditor := sqlite(t), unkeyedServer(t, c.charge), unkeyedServer(t, c.audit), client(t, policy.Unkeyed())
			auditing := transport.WithCallLayers(func(next http.RoundTripper) http.RoundTripper {
				return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
					ctx, _ := policy.Begin(req.Context(), "")
					if resp, err := auditor.Do(post(ctx, audit.URL+"/audit", "sending")); err == nil {
						resp.Body.Close()
					}
					return next.RoundTrip(req)
				})
			})
			s := openShop(t, d, config{Client: client(t, policy.Unkeyed(), auditing)})
			id := s.add(message(server.URL, "charge"))
			s.start()
			s.ends(id, c.want)
		})
	}
}

func TestRequestForATokenIsNotTakenForTheMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		declare func(context.Context) context.Context
		plain   bool
		want    outbox.State
	}{
		"as a write":     {func(ctx context.Context) context.Context { return ctx }, false, outbox.GivenUp},
		"as a read":      {transport.AsRead, false, outbox.Delivered},
		"past the chain": {func(ctx context.Context) context.Context { return ctx }, true, outbox.Delivered},
	} {
		t.Run(name, func(t *testing.T) {
			d, server, tokens := sqlite(t), unkeyedServer(t), unkeyedServer(t, transporttest.Refuse(400))
			fetching := wrapper(func(req *http.Request, chain, way http.RoundTripper) (*http.Response, error) {
				if !c.plain {
					way = chain
				}
				resp, err := way.RoundTrip(post(c.declare(req.Context()), tokens.URL+"/token", "grant"))
				if err != nil || resp.Body.Close() != nil || resp.StatusCode == http.StatusBadRequest {
					return nil, errors.New("no token")
				}
				return chain.RoundTrip(req)
			})
			settings := config{Client: fetching.around(t, policy.Unkeyed())}
			if c.want == outbox.GivenUp {
				settings.GiveUpAfter = 100 * time.Millisecond
			}
			s := openShop(t, d, settings)
			id := s.add(message(server.URL, "charge"))
			s.start()
			record := s.ends(id, c.want)
			if sent := server.Applied() == 1; sent != (c.want == outbox.Delivered) || !sent && !strings.Contains(record.Reason, "transport.AsRead") {
				t.Errorf("the ledger is %v, and the reason %q", server.Arrivals(), record.Reason)
			}
		})
	}
}

func TestSendPastTheChainIsNotRepeatedAfterACrash(t *testing.T) {
	d, server := sqlite(t), unkeyedServer(t)
	var calls atomic.Int32
	dead, wake := context.WithCancel(t.Context())
	dying := wrapper(func(req *http.Request, _, plain http.RoundTripper) (*http.Response, error) {
		resp, err := plain.RoundTrip(req)
		if calls.Add(1) == 1 {
			<-dead.Done()
		}
		return resp, err
	}).around(t, policy.Keyed())
	first, second := openShop(t, d, config{Client: dying, Workers: 1, Timeout: time.Second}), openShop(t, d, config{Client: dying})
	id := first.add(message(server.URL, "charge"))
	first.start()
	defer wake()
	eventually(t, "it is sent", func() bool { return calls.Load() == 1 })
	second.rescue()
	second.start()
	second.ends(id, outbox.InDoubt)
	wantApplied(t, server, "charge")
}

func TestAnArchivesCopyDoesNotDeliverAMessageThatFailed(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]transporttest.Fault{"lost": transporttest.Drop, "declined": transporttest.Refuse(402)} {
		t.Run(name, func(t *testing.T) {
			server, archive := unkeyedServer(t, fault), unkeyedServer(t)
			archiving := wrapper(func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
				resp, err := chain.RoundTrip(req)
				ctx, _ := policy.Begin(req.Context(), "")
				copied := post(ctx, archive.URL+"/archive", "")
				copied.Body, _ = req.GetBody()
				copied.GetBody, copied.ContentLength = req.GetBody, req.ContentLength
				if resp, err := chain.RoundTrip(copied); err == nil {
					resp.Body.Close()
				}
				if err == nil {
					resp.Body.Close()
					err = errors.New(resp.Status)
				}
				return nil, err
			})
			s := openShop(t, sqlite(t), config{Client: archiving.around(t, policy.Unkeyed())})
			id := s.add(message(server.URL+"/charges", "charge"))
			s.start()
			s.ends(id, outbox.InDoubt)
		})
	}
}

func TestALayersBackgroundWriteIsNotTakenForTheMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		charge, audit transporttest.Fault
		want          outbox.State
	}{
		"the message fails":             {transporttest.Refuse(500), transporttest.Succeed, outbox.InDoubt},
		"the layer's write is declined": {transporttest.Succeed, transporttest.Refuse(402), outbox.Delivered},
	} {
		t.Run(name, func(t *testing.T) {
			server, audit, auditor := unkeyedServer(t, c.charge), unkeyedServer(t, c.audit), client(t, policy.Unkeyed())
			// The audit record goes out after the chain has returned, while the relay closes the answer.
			auditing := transport.WithCallLayers(func(next http.RoundTripper) http.RoundTripper {
				return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					if err == nil {
						resp.Body = closeHook{resp.Body, func() {
							ctx, _ := policy.Begin(context.WithoutCancel(req.Context()), "")
							if resp, err := auditor.Do(post(ctx, audit.URL+"/audit", "sent")); err == nil {
								resp.Body.Close()
							}
						}}
					}
					return resp, err
				})
			})
			s := openShop(t, sqlite(t), config{Client: client(t, policy.Unkeyed(), auditing)})
			id := s.add(message(server.URL+"/charges", "charge"))
			s.start()
			s.ends(id, c.want)
		})
	}
}

type closeHook struct {
	io.ReadCloser
	before func()
}

func (h closeHook) Close() error {
	h.before()
	return h.ReadCloser.Close()
}

func TestAMirrorsCopyDoesNotDeliverAMessageThatNeverLeft(t *testing.T) {
	server, shadow := unkeyedServer(t), unkeyedServer(t)
	mirroring := wrapper(func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
		mirrored := req.Clone(req.Context())
		mirrored.URL.Host, mirrored.Host = strings.TrimPrefix(shadow.URL, "http://"), ""
		mirrored.Body, _ = req.GetBody()
		if resp, err := chain.RoundTrip(mirrored); err == nil {
			resp.Body.Close()
		}
		return nil, errors.New("no token")
	})
	s := openShop(t, sqlite(t), config{Client: mirroring.around(t, policy.Unkeyed())})
	id := s.add(message(server.URL+"/charges", "charge"))
	s.start()
	s.ends(id, outbox.InDoubt)
}

func TestAWrappersFallbackPastTheChainDeliversOnce(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"buffered", "original body last"} {
		for name, c := range map[string]struct {
			refusal int
			always  bool
		}{"429 once": {429, false}, "429 always": {429, true}, "403": {403, true}} {
			t.Run(how+"/"+name, func(t *testing.T) {
				d := sqlite(t)
				var asked, ledger atomic.Int32
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("X-Way") == "" && (asked.Add(1) == 1 || c.always) {
						w.WriteHeader(c.refusal)
						return
					}
					ledger.Add(1)
				}))
				defer server.Close()
				w := wrapper(func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
					first, second := req.Clone(req.Context()), req.Clone(req.Context())
					second.Header.Set("X-Way", "fallback")
					if how == "buffered" {
						b, _ := io.ReadAll(req.Body)
						first.Body, second.Body = io.NopCloser(strings.NewReader(string(b))), io.NopCloser(strings.NewReader(string(b)))
					} else {
						first.Body, _ = req.GetBody()
					}
					resp, err := chain.RoundTrip(first)
					if err != nil || resp.StatusCode != c.refusal {
						return resp, err
					}
					resp.Body.Close()
					return plain.RoundTrip(second)
				})
				s := openShop(t, d, config{Client: w.around(t, policy.Unkeyed()), GiveUpAfter: time.Minute})
				id := s.add(message(server.URL+"/charges", "charge"))
				s.start()
				eventually(t, "ends", func() bool { return s.get(id).State != outbox.Waiting })
				if r := s.get(id); r.State != outbox.Delivered || ledger.Load() != 1 {
					t.Errorf("%s, applied %d times; want delivered, once", r.State, ledger.Load())
				}
			})
		}
	}
}

func TestAJobThatAWrapperSawFailIsNotDelivered(t *testing.T) {
	t.Parallel()
	failed := errors.New("the job has failed")
	for name, c := range map[string]struct {
		status int
		err    error
		want   outbox.State
	}{
		"a job, and a marked error":    {http.StatusAccepted, policy.Mark(failed, policy.Permanent), outbox.InDoubt},
		"a job, and an unmarked error": {http.StatusAccepted, failed, outbox.Delivered},
		"no job":                       {http.StatusCreated, policy.Mark(failed, policy.Permanent), outbox.Delivered},
	} {
		t.Run(name, func(t *testing.T) {
			var jobs atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				jobs.Add(1)
				w.WriteHeader(c.status)
			}))
			defer server.Close()
			polling := wrapper(func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
				resp, err := chain.RoundTrip(req)
				if err != nil {
					return nil, err
				}
				resp.Body.Close()
				return nil, c.err
			})
			s := openShop(t, sqlite(t), config{Client: polling.around(t, policy.Keyed())})
			id := s.add(message(server.URL+"/exports", "export"))
			s.start()
			if s.ends(id, c.want); jobs.Load() != 1 {
				t.Errorf("it was sent %d times", jobs.Load())
			}
		})
	}
}

// failingOver sends a message that was throttled to a second host, under an operation of its own.
func failingOver(spare *transporttest.Server, begun func(*policy.Operation), sent func()) wrapper {
	return func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
		resp, err := chain.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests {
			return resp, err
		}
		resp.Body.Close()
		ctx, op := policy.Begin(req.Context(), "")
		begun(op)
		defer sent()
		moved := req.Clone(ctx)
		moved.URL.Host, moved.Host = strings.TrimPrefix(spare.URL, "http://"), ""
		moved.Body, _ = req.GetBody()
		return chain.RoundTrip(moved)
	}
}

func TestAFailoverInDoubtIsNotRepeatedAtTheFirstHost(t *testing.T) {
	t.Parallel()
	for name, begun := range map[string]func(*policy.Operation){
		"no hook":  func(*policy.Operation) {},
		"own hook": func(op *policy.Operation) { op.OnTicket(func(context.Context, string) error { return nil }) },
	} {
		for _, crash := range []bool{false, true} {
			t.Run(name+", crash "+strconv.FormatBool(crash), func(t *testing.T) {
				d := sqlite(t)
				server, spare := transporttest.NewServer(t, transporttest.Refuse(429)), transporttest.NewServer(t, transporttest.ApplyThenDrop)
				dead, wake := context.WithCancel(t.Context())
				defer wake()
				c := failingOver(spare, begun, func() {
					if crash {
						<-dead.Done()
					}
				}).around(t, policy.Keyed())
				s := openShop(t, d, config{Client: c, Workers: 1, Timeout: 2 * time.Second})
				id := s.add(message(server.URL+"/charges", "charge"))
				s.start()
				if crash {
					eventually(t, "it is sent", func() bool { return spare.Applied() == 1 })
					s = openShop(t, d, config{Client: c})
					s.rescue()
					s.start()
				}
				eventually(t, "it ends", func() bool { return s.get(id).State != outbox.Waiting })
				if state := s.get(id).State; state != outbox.InDoubt || server.Applied()+spare.Applied() != 1 {
					t.Errorf("it is %s, and the ledgers are %v and %v", state, server.Arrivals(), spare.Arrivals())
				}
			})
		}
	}
}

func TestALaterTryKeepsTheKeyOfAWrappersOperation(t *testing.T) {
	d, server := sqlite(t), transporttest.NewServer(t, transporttest.ApplyThenDrop)
	var tries atomic.Int32
	removed := wrapper(func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
		if tries.Add(1) == 1 {
			return underItsOwnOperation(req, chain, plain)
		}
		return chain.RoundTrip(req) // as after a deployment without the wrapper
	})
	s := openShop(t, d, config{Client: removed.around(t, policy.Keyed())})
	s.start()
	s.ends(s.add(message(server.URL, "charge")), outbox.Delivered)
	wantApplied(t, server, "charge")
}

func TestAJobThatAWrapperPolledPastTheChainIsNotDelivered(t *testing.T) {
	d := sqlite(t)
	var jobs atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			jobs.Add(1)
			w.WriteHeader(http.StatusAccepted)
			return
		}
		_, _ = io.WriteString(w, "failed")
	}))
	defer server.Close()
	polling := wrapper(func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
		resp, err := chain.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		resp.Body.Close()
		poll, _ := http.NewRequestWithContext(req.Context(), http.MethodGet, server.URL+"/jobs/1", nil)
		if resp, err = plain.RoundTrip(poll); err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		status, _ := io.ReadAll(resp.Body)
		return nil, policy.Mark(errors.New("the job has "+string(status)), policy.Permanent)
	})
	s := openShop(t, d, config{Client: polling.around(t, policy.Keyed())})
	s.start()
	if s.ends(s.add(message(server.URL+"/exports", "export")), outbox.InDoubt); jobs.Load() != 1 {
		t.Errorf("it was sent %d times", jobs.Load())
	}
}

func TestAWrappersOperationIsBoundByTheStoredTicket(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys        [2]string // for Begin, in the first try and in later ones
		header      string    // the message's own key
		moves, hook bool
		want        outbox.State
	}{
		"the same key":         {keys: [2]string{"charge-9", "charge-9"}, want: outbox.Delivered},
		"the key in a header":  {header: "charge-9", want: outbox.Delivered},
		"another key store":    {keys: [2]string{"charge-9", "charge-9"}, moves: true, want: outbox.InDoubt},
		"a key from then on":   {keys: [2]string{"", "charge-9"}, want: outbox.InDoubt},
		"a new key and a hook": {hook: true, want: outbox.InDoubt},
	} {
		t.Run(name, func(t *testing.T) {
			d, server, spare := sqlite(t), transporttest.NewServer(t, transporttest.ApplyThenDrop), transporttest.NewServer(t)
			var tries atomic.Int32
			beginning := wrapper(func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
				try := min(tries.Add(1)-1, 1)
				ctx, op := policy.Begin(req.Context(), c.keys[try])
				if c.hook {
					op.OnTicket(func(context.Context, string) error { return nil })
				}
				if req = req.Clone(ctx); c.moves && try > 0 {
					req.URL.Host, req.Host = strings.TrimPrefix(spare.URL, "http://"), ""
				}
				return chain.RoundTrip(req)
			})
			s, m := openShop(t, d, config{Client: beginning.around(t, policy.Keyed())}), message(server.URL+"/charges", "charge")
			if c.header != "" {
				m.Request.Header.Set("Idempotency-Key", c.header)
			}
			id := s.add(m)
			s.start()
			eventually(t, "it ends", func() bool { return s.get(id).State != outbox.Waiting })
			if state, n := s.get(id).State, server.Applied()+spare.Applied(); state != c.want || n != 1 {
				t.Errorf("it is %s, and was applied %d times; want %s, once", state, n, c.want)
			}
		})
	}
}

func TestAWrappersKeyAgesFromTheFirstTryThatSentIt(t *testing.T) {
	d := sqlite(t)
	p := policy.Keyed()
	p.Key.Retention, p.Timeout.Attempt = 4*time.Second, time.Second
	var first atomic.Pointer[time.Time]
	var arrivals, ledger atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		first.CompareAndSwap(nil, new(time.Now()))
		switch n := arrivals.Add(1); {
		case n == 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case n == 2:
			ledger.Add(1)
			w.WriteHeader(http.StatusGatewayTimeout)
		case time.Since(*first.Load()) > p.Key.Retention:
			ledger.Add(1)
		}
	}))
	defer server.Close()
	keyed := wrapper(func(req *http.Request, chain, _ http.RoundTripper) (*http.Response, error) {
		ctx, _ := policy.Begin(req.Context(), "charge-9")
		return chain.RoundTrip(req.WithContext(ctx))
	})
	s := openShop(t, d, config{Client: keyed.around(t, p), Backoff: policy.Fixed(2100 * time.Millisecond)})
	id := s.add(message(server.URL, "charge"))
	s.start()
	eventually(t, "it ends", func() bool { return s.get(id).State != outbox.Waiting })
	if state := s.get(id).State; state != outbox.InDoubt || ledger.Load() != 1 {
		t.Errorf("it is %s, and was applied %d times", state, ledger.Load())
	}
}

func TestAFailedJobsAnswerFromAWrapperDoesNotDeliver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		job      int // the status of the job's own URL
		detached bool
		want     outbox.State
	}{
		"failed":                     {http.StatusUnprocessableEntity, false, outbox.InDoubt},
		"failed, on another context": {http.StatusUnprocessableEntity, true, outbox.InDoubt},
		"done":                       {http.StatusOK, false, outbox.Delivered},
		"done, on another context":   {http.StatusOK, true, outbox.Delivered},
	} {
		t.Run(name, func(t *testing.T) {
			d := sqlite(t)
			var jobs, ledger atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodPost {
					w.WriteHeader(c.job)
					return
				}
				if jobs.Add(1); c.job == http.StatusOK {
					ledger.Add(1)
				}
				w.WriteHeader(http.StatusAccepted)
			}))
			defer server.Close()
			polling := wrapper(func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
				resp, err := chain.RoundTrip(req)
				if err != nil {
					return nil, err
				}
				resp.Body.Close()
				poll, _ := http.NewRequestWithContext(req.Context(), http.MethodGet, server.URL+"/jobs/1", nil)
				if c.detached {
					poll = poll.WithContext(t.Context())
				}
				return plain.RoundTrip(poll)
			})
			s := openShop(t, d, config{Client: polling.around(t, policy.Keyed())})
			id := s.add(message(server.URL+"/exports", "export"))
			s.start()
			eventually(t, "it ends", func() bool { return s.get(id).State != outbox.Waiting })
			if state := s.get(id).State; state != c.want || jobs.Load() != 1 {
				t.Errorf("it is %s, after %d jobs of which %d were applied; want %s", state, jobs.Load(), ledger.Load(), c.want)
			}
		})
	}
}

func TestAWrapperThatBeginsAnOperationForEveryRequestPassesTheProbe(t *testing.T) {
	d, server := sqlite(t), transporttest.NewServer(t)
	chain := client(t, policy.Keyed()).Transport
	beginning := roundTripperFunc(func(req *http.Request) (*http.Response, error) { return underItsOwnOperation(req, chain, nil) })
	s := openShop(t, d, config{Client: &http.Client{Transport: beginning}, GiveUpAfter: time.Second})
	s.start()
	s.ends(s.add(message(server.URL, "charge")), outbox.Delivered)
	wantApplied(t, server, "charge")
}

func TestASendPastTheChainIsRememberedWhenTheWrappersOperationGetsA401(t *testing.T) {
	d, server := sqlite(t), unkeyedServer(t, transporttest.ApplyThenDrop, transporttest.Refuse(401))
	wrap := wrapper(func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
		ctx, _ := policy.Begin(req.Context(), "")
		return directFirst(req.WithContext(ctx), chain, plain)
	})
	s := openShop(t, d, config{Client: wrap.around(t, policy.Unkeyed())})
	s.start()
	id := s.add(message(server.URL, "charge"))
	eventually(t, "the message ends", func() bool { return s.get(id).State != outbox.Waiting })
	wantApplied(t, server, "charge")
	s.ends(id, outbox.InDoubt)
}

// legacyLast falls back on the plain transport, and returns the chain's answer if that fails too.
func legacyLast(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
	body, _ := io.ReadAll(req.Body)
	first, err := chain.RoundTrip(post(req.Context(), req.URL.String(), string(body)))
	if err == nil && first.StatusCode < http.StatusMultipleChoices {
		return first, nil
	}
	if second, err := plain.RoundTrip(post(req.Context(), req.URL.String(), string(body))); err == nil {
		return second, nil
	}
	return first, err
}

func TestASendPastTheChainCountsWhenTheWrapperReturnsTheChainsEarlierFailure(t *testing.T) {
	t.Parallel()
	begins := func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
		ctx, _ := policy.Begin(req.Context(), "")
		return legacyLast(req.WithContext(ctx), chain, plain)
	}
	for how, wrap := range map[string]wrapper{"the relay's operation": legacyLast, "its own operation": begins} {
		for name, p := range map[string]policy.Policy{"unkeyed": policy.Unkeyed(), "keyed": policy.Keyed()} {
			for _, status := range []int{401, 422, 429} {
				t.Run(how+", "+name+", "+strconv.Itoa(status), func(t *testing.T) {
					d, server := sqlite(t), transporttest.NewServer(t, transporttest.Refuse(status), transporttest.ApplyThenDrop)
					s := openShop(t, d, config{Client: wrap.around(t, p)})
					s.start()
					id := s.add(message(server.URL, "charge"))
					eventually(t, "the message ends", func() bool { return s.get(id).State != outbox.Waiting })
					wantApplied(t, server, "charge")
					s.ends(id, outbox.InDoubt)
				})
			}
		}
	}
}

func TestASendPastTheChainCountsWhenTheWrapperReturnsAReadFromTheChain(t *testing.T) {
	t.Parallel()
	for _, status := range []int{401, 422, 429} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			d, server := sqlite(t), transporttest.NewServer(t, transporttest.Refuse(status))
			readsBack := wrapper(func(req *http.Request, chain, plain http.RoundTripper) (*http.Response, error) {
				resp, err := legacyLast(req, chain, plain)
				if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
					return resp, err
				}
				resp.Body.Close()
				read, _ := http.NewRequestWithContext(req.Context(), http.MethodGet, server.URL, nil)
				return chain.RoundTrip(read)
			})
			s := openShop(t, d, config{Client: readsBack.around(t, policy.Unkeyed())})
			s.start()
			id := s.add(message(server.URL, "charge"))
			eventually(t, "the message ends", func() bool { return s.get(id).State != outbox.Waiting })
			wantApplied(t, server, "charge")
			s.ends(id, outbox.InDoubt)
		})
	}
}
