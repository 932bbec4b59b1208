package transport_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAWrapperThatResendsAfterA401DoesNotChargeTwice(t *testing.T) {
	r := onSockets(t, policy.Keyed(), transporttest.ApplyThenDrop, transporttest.Refuse(401))
	refreshing := baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := r.rt.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusUnauthorized {
			return resp, err
		}
		_ = resp.Body.Close()
		return r.rt.RoundTrip(request(req.Context(), "POST", r.api.URL, "x"))
	})
	got := callThrough(refreshing, request(t.Context(), "POST", r.api.URL, "x"))
	got.want(t, policy.Unknown, 2)
	r.wantLedger(2, 1)

	failed, ok := errors.AsType[*policy.Error](got.err)
	if !ok || failed.Response == nil {
		t.Fatalf("the error is %v", got.err)
	}
	if body, _ := io.ReadAll(failed.Response.Body); got.Status != 401 || failed.Response.StatusCode != http.StatusUnauthorized || len(body) == 0 {
		t.Errorf("the answer inside it is %d %q", failed.Response.StatusCode, body)
	}
}

func TestAnAnswerThatHidesNoDoubtIsReturned(t *testing.T) {
	begun, _ := policy.Begin(t.Context(), "")
	for name, got := range map[string]ended{
		"a first 401":     callThrough(over(answering(reply(401)), policy.Keyed()), request(t.Context(), "POST", apiURL, "x")),
		"a last 502":      callThrough(over(answering(reply(502)), briefly(policy.Keyed())), request(t.Context(), "POST", apiURL, "x")),
		"in an operation": callThrough(over(answering(reply(502), reply(401)), briefly(policy.Keyed())), request(begun, "POST", apiURL, "x")),
	} {
		if got.err != nil || got.body != "answer" {
			t.Errorf("%s: %q, %v", name, got.body, got.err)
		}
	}
}

func TestARefusedDialAfterALostAnswerDoesNotPassForOne(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop)
	base := api.Base()
	rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
		defer api.Close()
		return base.RoundTrip(req)
	}), briefly(policy.Keyed()))
	for _, want := range []policy.Outcome{policy.Unknown, policy.Transient} {
		got := callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
		if got.want(t, want, 4); errors.Is(got.err, syscall.ECONNREFUSED) != (want == policy.Transient) {
			t.Errorf("%v: %v", want, got.err)
		}
	}
}

func TestARefusedDialForATokenDoesNotPassForTheWrites(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop)
	fetched := false
	rt := over(api.Base(), briefly(policy.Keyed()), transport.WithToken("", func(context.Context) (accessToken, error) {
		if fetched {
			return accessToken{}, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
		}
		fetched = true
		return accessToken{}, nil // it has expired by the retry
	}))
	got := callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
	if got.want(t, policy.Unknown, 1); errors.Is(got.err, syscall.ECONNREFUSED) {
		t.Errorf("it reads as not sent: %v", got.err)
	}
}

func TestAnRPCThatIsAbortedForItsKeyDoesNotInviteANewOne(t *testing.T) {
	req := request(t.Context(), "POST", apiURL, "x")
	req.Header.Set("Content-Type", "application/grpc")
	got := callThrough(over(answering(reply(502), reply(200, "Grpc-Status", "10")), briefly(policy.Keyed())), req)
	if got.want(t, policy.Unknown, 4); got.err == nil {
		t.Error("the caller got the code aborted, which says to start again")
	}
}

func TestAFunctionsRefusedDialAfterALostAnswerDoesNotPassForOne(t *testing.T) {
	api, standby := transporttest.NewServer(t, transporttest.ApplyThenDrop), onSockets(t, policy.Keyed())
	plain := &http.Client{Transport: api.Base()} // it stands for a client that is not HTTP
	publish := func(ctx context.Context) (bool, error) {
		defer api.Close()
		req := request(ctx, "POST", api.URL, "x")
		req.Header.Set("Idempotency-Key", policy.KeyOf(ctx))
		return true, exchangeWith(plain, req).err
	}
	if _, err := policy.Do(t.Context(), briefly(policy.Keyed()), publish); errors.Is(err, syscall.ECONNREFUSED) {
		standby.post(t.Context())
	}
	if applied := api.Applied() + standby.api.Applied(); applied != 1 {
		t.Errorf("applied %d times", applied)
	}
	if _, err := policy.Do(t.Context(), briefly(policy.Keyed()), publish); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a write that never left: %v", err)
	}
}

func TestAHiddenDialLeavesTheFunctionsOwnErrorWithinReach(t *testing.T) {
	runs := 0
	_, err := policy.Do(t.Context(), briefly(policy.Keyed()), func(ctx context.Context) (string, error) {
		if runs++; runs == 1 {
			return policy.KeyOf(ctx), io.EOF
		}
		return policy.KeyOf(ctx), &fs.PathError{Op: "publish", Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}
	})
	_, own := errors.AsType[*fs.PathError](err)
	if _, dial := errors.AsType[*net.OpError](err); dial || !own {
		t.Errorf("%v holds the dial: %v, and the function's error: %v", err, dial, own)
	}
}

func TestAFunctionsRefusedDialIsHiddenInsideAnotherDo(t *testing.T) {
	api, standby := transporttest.NewServer(t, transporttest.ApplyThenDrop), onSockets(t, policy.Keyed())
	plain := &http.Client{Transport: api.Base()}
	_, err := policy.Do(t.Context(), briefly(policy.Keyed()), func(ctx context.Context) (bool, error) {
		return policy.Do(ctx, briefly(policy.Keyed()), func(ctx context.Context) (bool, error) { // a helper's own
			defer api.Close()
			req := request(ctx, "POST", api.URL, "x")
			req.Header.Set("Idempotency-Key", policy.KeyOf(ctx))
			return true, exchangeWith(plain, req).err
		})
	})
	if errors.Is(err, syscall.ECONNREFUSED) {
		standby.post(t.Context())
	}
	if applied := api.Applied() + standby.api.Applied(); applied != 1 {
		t.Errorf("applied %d times", applied)
	}
}

func TestAFunctionsOpenBreakerAfterALostAnswerDoesNotPassForOne(t *testing.T) {
	api, standby := transporttest.NewServer(t, transporttest.ApplyThenDrop), onSockets(t, policy.Keyed())
	plain := &http.Client{Transport: api.Base()}
	breakers, err := circuit.New(circuit.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	publish := func(ctx context.Context) (_ bool, err error) {
		defer breakers.Force("broker", true)
		refusal := breakers.Do(ctx, "broker", func() (result circuit.Result) {
			req := request(ctx, "POST", api.URL, "x")
			req.Header.Set("Idempotency-Key", policy.KeyOf(ctx))
			err = exchangeWith(plain, req).err
			return result
		})
		return true, errors.Join(policy.Mark(refusal, policy.Transient), err)
	}
	if _, err := policy.Do(t.Context(), briefly(policy.Keyed()), publish); errors.Is(err, circuit.ErrOpen) {
		standby.post(t.Context())
	}
	if applied := api.Applied() + standby.api.Applied(); applied != 1 {
		t.Errorf("applied %d times", applied)
	}
	if _, err := policy.Do(t.Context(), briefly(policy.Keyed()), publish); !errors.Is(err, circuit.ErrOpen) {
		t.Errorf("a write that never left: %v", err)
	}
}

func TestA401BehindSeveralRedirectsDoesNotHideEarlierDoubt(t *testing.T) {
	base := answering(reply(504), to(302, "/login"), to(302, "/sso"), reply(401))
	got := callThrough(over(base, briefly(policy.Keyed())), request(t.Context(), "POST", apiURL, "x"))
	got.want(t, policy.Unknown, 2)
	if failed, ok := errors.AsType[*policy.Error](got.err); !ok || failed.Response == nil || failed.Response.StatusCode != http.StatusUnauthorized {
		t.Errorf("got %v; want an error that holds the 401", got.err)
	}
}

func TestARefusedProxyForATokenDoesNotPassForTheWrites(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop)
	fetched := false
	rt := over(api.Base(), briefly(policy.Keyed()), transport.WithToken("", func(context.Context) (accessToken, error) {
		if fetched {
			return accessToken{}, &net.OpError{Op: "proxyconnect", Net: "tcp", Err: &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}}
		}
		fetched = true
		return accessToken{}, nil // it has expired by the retry
	}))
	got := callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
	if got.want(t, policy.Unknown, 1); errors.Is(got.err, syscall.ECONNREFUSED) {
		t.Errorf("it reads as not sent: %v", got.err)
	}
}

func TestAFunctionsOwnLimitAfterALostAnswerDoesNotPassForOne(t *testing.T) {
	for _, limit := range []error{transport.ErrRateLimited, transport.ErrBulkheadFull} {
		for _, first := range []error{io.ErrUnexpectedEOF, limit} {
			next := first
			_, err := policy.Do(t.Context(), briefly(policy.Keyed()), func(ctx context.Context) (key string, err error) {
				err, next = next, limit
				return policy.KeyOf(ctx), err
			})
			if errors.Is(err, limit) != errors.Is(first, limit) {
				t.Errorf("after %q: %v", first, err)
			}
		}
	}
}

func TestALayersRefusedDialAfterALostAnswerDoesNotPassForTheWrites(t *testing.T) {
	for _, passes := range []int{0, 1} {
		api, left := transporttest.NewServer(t, transporttest.ApplyThenDrop), passes
		fetchingTokens := func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				if left--; left < 0 {
					return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
				}
				return next.RoundTrip(req)
			})
		}
		rt := over(api.Base(), briefly(policy.Keyed()), transport.WithAttemptLayers(fetchingTokens))
		got := callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
		if errors.Is(got.err, syscall.ECONNREFUSED) != (api.Applied() == 0) {
			t.Errorf("applied %d times: %v", api.Applied(), got.err)
		}
	}
}

func TestARefusedTokenAfterALostAnswerDoesNotInviteANewKey(t *testing.T) {
	api, fetched := transporttest.NewServer(t, transporttest.ApplyThenDrop), false
	rt := over(api.Base(), briefly(policy.Keyed()), transport.WithToken("", func(context.Context) (accessToken, error) {
		if fetched {
			return accessToken{}, &fs.PathError{Op: "read", Path: "credentials", Err: fs.ErrPermission}
		}
		fetched = true
		return accessToken{}, nil // it has expired by the retry
	}))
	for _, want := range []policy.Outcome{policy.Unknown, policy.Transient} {
		got := callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
		if _, shown := errors.AsType[*fs.PathError](got.err); got.Outcome != want || shown != (want == policy.Transient) {
			t.Errorf("want %v, got %v, which holds the fetch's error: %v", want, got.err, shown)
		}
	}
}

func TestALayersErrorForA401DoesNotHideEarlierDoubt(t *testing.T) {
	errSignIn := errors.New("sign in again")
	layer := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusUnauthorized {
				_ = resp.Body.Close()
				return nil, errSignIn
			}
			return resp, err
		})
	}
	for _, option := range []transport.Option{transport.WithAttemptLayers(layer), transport.WithCallLayers(layer)} {
		api := transporttest.NewServer(t, transporttest.ApplyThenDrop, transporttest.Refuse(401))
		rt := over(api.Base(), briefly(policy.Keyed()), option)
		if got := callThrough(rt, request(t.Context(), "POST", api.URL, "x")); errors.Is(got.err, errSignIn) {
			callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
		}
		if api.Applied() != 1 {
			t.Errorf("applied %d times", api.Applied())
		}
	}
}

func TestALayersRefusedTokenAfterALostAnswerDoesNotInviteANewKey(t *testing.T) {
	errSignIn := errors.New("the refresh token has been revoked")
	for _, passes := range []int{0, 1} {
		for _, asBase := range []bool{false, true} {
			api, left := transporttest.NewServer(t, transporttest.ApplyThenDrop), passes
			addingTokens := func(next http.RoundTripper) http.RoundTripper { // as oauth2.Transport does
				return baseFunc(func(req *http.Request) (*http.Response, error) {
					if left--; left < 0 {
						return nil, errSignIn
					}
					return next.RoundTrip(req)
				})
			}
			rt := over(api.Base(), briefly(policy.Keyed()), transport.WithAttemptLayers(addingTokens))
			if asBase {
				rt = over(addingTokens(api.Base()), briefly(policy.Keyed()))
			}
			got := callThrough(rt, request(t.Context(), "POST", api.URL, "x"))
			if errors.Is(got.err, errSignIn) != (api.Applied() == 0) {
				t.Errorf("applied %d times: %v", api.Applied(), got.err)
			}
		}
	}
}

func TestALayersErrorAfterARedirectDoesNotHideALostAnswer(t *testing.T) {
	errSignIn := errors.New("sign in")
	for _, lost := range []bool{true, false} {
		var requests atomic.Int32
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 && lost {
				panic(http.ErrAbortHandler)
			}
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		}))
		t.Cleanup(api.Close)
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/moved" {
				return nil, errSignIn
			}
			return api.Client().Transport.RoundTrip(req)
		})
		got := exchangeWith(&http.Client{Transport: over(base, briefly(policy.Keyed()))}, request(t.Context(), "POST", api.URL, "x"))
		if errors.Is(got.err, errSignIn) == lost {
			t.Errorf("an answer was lost: %t; the error is %v", lost, got.err)
		}
	}
}
