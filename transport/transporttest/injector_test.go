package transporttest_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/transport/transporttest"
)

func inject(t *testing.T, api *transporttest.Server, plan transporttest.Plan) *transporttest.Injector {
	t.Helper()
	in, err := transporttest.NewInjector(api.Base(), plan)
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func TestInjectorPlaysEachFault(t *testing.T) {
	for _, c := range faultCases {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := transporttest.Config{InMemory: true}.NewServer(t)
				in := inject(t, api, script(c.fault))
				start := time.Now()
				got := send(in, http.MethodPost, api.URL, "k", "ten")
				if got.status != c.status || (got.err != nil) != c.fails || got.header.Get("Retry-After") != c.retryAfter {
					t.Errorf("client saw %+v", got)
				}
				if took := time.Since(start); took != c.takes {
					t.Errorf("took %v, want %v", took, c.takes)
				}
				if len(api.Arrivals()) != c.applied || api.Applied() != c.applied {
					t.Errorf("ledger has %v, want %d applied", api.Arrivals(), c.applied)
				}
				if again := send(in, http.MethodPost, api.URL, "k", "ten"); again.body != `{"id":1}` {
					t.Errorf("after the script: %+v", again)
				}
				if want := []transporttest.Fault{c.fault, transporttest.Succeed}; !slices.Equal(in.Faults(), want) {
					t.Errorf("played %v, want %v", in.Faults(), want)
				}
			})
		})
	}
}

func TestFailToConnectLooksLikeARefusedDial(t *testing.T) {
	api := transporttest.NewServer(t)
	var asked, got bool
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { asked = true },
		GotConn: func(httptrace.GotConnInfo) { got = true },
	})
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
	_, err := inject(t, api, script(transporttest.FailToConnect)).RoundTrip(req)
	if !errors.Is(err, syscall.ECONNREFUSED) || !asked || got || len(api.Arrivals()) != 0 {
		t.Errorf("err %v, asked for a connection %t, got one %t, ledger %v", err, asked, got, api.Arrivals())
	}
}

type watchedBody struct {
	io.Reader
	closed chan struct{}
}

func (b *watchedBody) Close() error {
	close(b.closed)
	return nil
}

func TestInjectorClosesTheBodyAndLeavesTheRequestAlone(t *testing.T) {
	faults := []transporttest.Fault{transporttest.FailToConnect, transporttest.Slow(time.Hour)}
	for _, c := range faultCases {
		faults = append(faults, c.fault)
	}
	for _, f := range faults {
		for _, plan := range []transporttest.Plan{script(f), {Mix: map[transporttest.Fault]float64{f: 1}}} {
			synctest.Test(t, func(t *testing.T) {
				api := transporttest.Config{InMemory: true}.NewServer(t)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				body := &watchedBody{strings.NewReader("ten"), make(chan struct{})}
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, body)
				if resp, err := inject(t, api, plan).RoundTrip(req); err == nil {
					resp.Body.Close()
				}
				<-body.closed // the bubble reports a deadlock if it never is
				if req.Body != body {
					t.Errorf("%v: the caller's request was changed", f)
				}
				for _, a := range api.Arrivals() {
					if a.Body != "ten" || f == transporttest.Slow(time.Hour) {
						t.Errorf("%v: %v arrived with body %q", f, a, a.Body)
					}
				}
			})
		}
	}
}

func TestInjectorDoesNotHideARealFailure(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.Drop)
	if got := send(inject(t, api, script(transporttest.ApplyThenStatus(502))), http.MethodPost, api.URL, "k", "ten"); got.err == nil {
		t.Errorf("got %+v, want the dropped connection", got)
	}
}

func TestBodyOverTheLimitIsRefused(t *testing.T) {
	api := transporttest.NewServer(t)
	huge := strings.Repeat("x", 32<<20+1)
	in := inject(t, api, transporttest.Plan{Mix: map[transporttest.Fault]float64{transporttest.Drop: 0}})
	if got := send(in, http.MethodPost, api.URL, "k", huge); got.err == nil || !strings.Contains(got.err.Error(), "32 MiB") {
		t.Errorf("injector: %+v", got)
	}
	if got := post(api, "k", huge); got.status != 413 || len(api.Arrivals()) != 0 {
		t.Errorf("server: %+v, %d arrivals", got, len(api.Arrivals()))
	}
}
