package wire_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// signing reads the whole body and sets GetBody again, as a request signer does.
func signing(base http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if req.Body == nil {
			return base.RoundTrip(req)
		}
		defer req.Body.Close()
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return nil, err
		}
		signed := request(req.Context(), req.Method, req.URL.String(), bytes.NewReader(body))
		signed.Header = req.Header
		return base.RoundTrip(signed)
	})
}

func bodies() map[string]func() io.Reader {
	return map[string]func() io.Reader{
		"no body":   func() io.Reader { return nil },
		"in memory": func() io.Reader { return strings.NewReader(payload) },
		"stream":    func() io.Reader { return stream(payload) },
	}
}

func TestHTTP1DoesNotResendAWriteByItself(t *testing.T) {
	bases := map[string]func(http.RoundTripper) http.RoundTripper{
		"direct": func(base http.RoundTripper) http.RoundTripper { return base }, "wrapped": wrapped, "signing": signing,
	}
	for baseName, wrap := range bases {
		for bodyName, body := range bodies() {
			t.Run(baseName+"/"+bodyName, func(t *testing.T) {
				api := forgetful(t, transporttest.Succeed, transporttest.ApplyThenDrop)
				client := clientOver(wrap(closing(t, api.Base())), unkeyed())
				call(client, request(t.Context(), http.MethodGet, api.URL, nil)) // only a reused connection is resent on
				call(client, request(t.Context(), http.MethodPost, api.URL, body())).want(t, policy.Unknown, 1)
				api.Close()
				wantCount(t, "applied", api.Applied(), 1)
			})
		}
	}
}

func TestRefusedDialAfterAHiddenResendIsNotProof(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.Succeed, transporttest.ApplyThenDrop)
	var dials atomic.Int32
	base := closing(t, &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials.Add(1) > 1 {
			return nil, errRefused
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	client := clientOver(base, keyed())
	call(client, request(t.Context(), http.MethodGet, api.URL, nil))
	call(client, request(t.Context(), http.MethodPost, api.URL, nil)).want(t, policy.Unknown, maxAttempts)
	wantCount(t, "applied", api.Applied(), 1)
}

func TestSilentBase(t *testing.T) {
	tests := []struct {
		name     string
		err      error
		method   string
		outcome  policy.Outcome
		attempts int
	}{
		{"a dial error is no proof", errRefused, http.MethodPost, policy.Unknown, 1},
		{"nor is a DNS error", &net.DNSError{Err: "no such host", IsNotFound: true}, http.MethodPost, policy.Unknown, 1},
		{"nor a refusal's text", errors.New("http: server closed idle connection"), http.MethodPost, policy.Unknown, 1},
		{"nor another call's report", policy.Report{Outcome: policy.Transient}.Err(), http.MethodPost, policy.Unknown, 1},
		{"no response and no error", nil, http.MethodPost, policy.Unknown, 1},
		{"a PUT is repeated, and stays in doubt", errRefused, http.MethodPut, policy.Unknown, maxAttempts},
		{"a read needs no proof", errRefused, http.MethodGet, policy.Transient, maxAttempts},
		{"marked transient", policy.Mark(errRefused, policy.Transient), http.MethodPost, policy.Transient, maxAttempts},
		{"marked permanent", fmt.Errorf("stub: %w", policy.Mark(errRefused, policy.Permanent)), http.MethodPost, policy.Permanent, 1},
		{"marked succeeded", policy.Mark(errRefused, policy.Succeeded), http.MethodPost, policy.Unknown, 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			sends := 0
			stub := roundTripFunc(func(*http.Request) (*http.Response, error) {
				sends++
				return nil, tt.err
			})
			end := call(clientOver(stub, unkeyed()), request(t.Context(), tt.method, "http://stub.invalid", stream(payload)))
			end.want(t, tt.outcome, tt.attempts)
			wantCount(t, "sends", sends, tt.attempts)
			if tt.err != nil && !errors.Is(end.err, tt.err) {
				t.Errorf("%v does not unwrap to the base's error", end.err)
			}
		})
	}
}

func TestStubMayLeaveOutBodyHeaderAndRequest(t *testing.T) {
	statuses := []int{http.StatusTooManyRequests, http.StatusCreated}
	stub := roundTripFunc(func(*http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: statuses[0]}
		statuses = statuses[1:]
		return resp, nil
	})
	call(clientOver(stub, unkeyed()), post(t.Context(), "http://stub.invalid")).want(t, policy.Succeeded, 2)
}

func TestBasesMarkIsNotBelievedOnceTheWriteHasLeft(t *testing.T) {
	api := forgetful(t, transporttest.ApplyThenDrop)
	inner := closing(t, api.Base())
	base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := inner.RoundTrip(req)
		return resp, policy.Mark(err, policy.Transient)
	})
	call(clientOver(base, unkeyed()), post(t.Context(), api.URL)).want(t, policy.Unknown, 1)
	wantCount(t, "applied", api.Applied(), 1)
}

func TestWrapperKeepsTheProofOfARefusedDial(t *testing.T) {
	client := clientOver(wrapped(closing(t, &http.Transport{})), unkeyed())
	call(client, post(t.Context(), "http://"+deadAddress(t))).want(t, policy.Transient, maxAttempts)
}

func TestLastAnswerOfABaseThatRepeatsProvesNothing(t *testing.T) {
	api := forgetful(t, transporttest.ApplyThenStatus(502), transporttest.Refuse(400))
	call(clientOver(sendTwice(closing(t, api.Base())), unkeyed()), post(t.Context(), api.URL)).want(t, policy.Unknown, 1)
}

func TestBaseThatRepeatsAnUnansweredWriteIsStopped(t *testing.T) {
	api := forgetful(t, transporttest.ApplyThenDrop)
	call(clientOver(sendTwice(closing(t, api.Base())), unkeyed()), post(t.Context(), api.URL)).want(t, policy.Unknown, 1)
	api.Close()
	wantCount(t, "applied", api.Applied(), 1)
}

// Adapters from an http.Client to a RoundTripper follow redirects below the chain.
func TestBaseThatFollowsARedirectToALoginPageHasNotSucceeded(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	})
	end := call(clientOver(roundTripFunc(api.Client().Do), unkeyed()), post(t.Context(), api.URL))
	end.want(t, policy.Unknown, 1)
}

// A base that coalesces or queues requests returns when its caller gives up,
// and leaves the request running.
func TestWriteReportedAsNotSentDoesNotLeaveLater(t *testing.T) {
	api := forgetful(t)
	ctx, cancel := context.WithCancel(t.Context())
	reported, finished := make(chan struct{}), make(chan struct{})
	inner := closing(t, &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		cancel()
		<-reported
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		go func() {
			defer close(finished)
			discard(inner.RoundTrip(req.WithContext(context.WithoutCancel(req.Context()))))
		}()
		<-req.Context().Done()
		return nil, req.Context().Err()
	})
	end := call(clientOver(base, unkeyed()), post(ctx, api.URL))
	close(reported)
	await(t, "the base", finished)
	wantTruth(t, end.Outcome, api.Applied())
}

// A dialer's context carries the request's trace, so DNS over HTTPS, or a
// tunnel that fetches a ticket, fires the write's hooks.
func TestDialerMayMakeARequestOfItsOwn(t *testing.T) {
	api, directory := forgetful(t), forgetful(t)
	lookups := closing(t, directory.Base())
	base := closing(t, &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		discard(lookups.RoundTrip(request(ctx, http.MethodGet, directory.URL, nil)))
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	call(clientOver(base, unkeyed()), post(t.Context(), api.URL)).want(t, policy.Succeeded, 1)
}

func TestChainAsTheBaseOfAnotherSharesItsKeyAndAttempts(t *testing.T) {
	api := transporttest.Config{Plan: transporttest.Plan{Mix: map[transporttest.Fault]float64{transporttest.ApplyThenDrop: 1}}}.NewServer(t)
	inner := transport.MustNew(keyed(), transport.WithBase(closing(t, api.Base())))
	call(clientOver(wrapped(inner), keyed()), post(t.Context(), api.URL)).want(t, policy.Unknown, maxAttempts)
	wantCount(t, "arrivals", len(api.Arrivals()), maxAttempts)
	wantCount(t, "applied", api.Applied(), 1)
}
