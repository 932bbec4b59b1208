package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSmallSoakKeepsEveryRule(t *testing.T) {
	s := defaultSoak()
	s.calls = 4003
	var out strings.Builder
	got, err := s.run(&out)
	if err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	all := got.all
	if all.calls != s.calls || all.succeeded+all.notApplied+all.unknown != s.calls || !strings.Contains(out.String(), "100%") {
		t.Errorf("not every call is accounted for:\n%s", &out)
	}
	if all.notApplied == 0 || all.unknownApplied == 0 || all.unknownApplied == all.unknown {
		t.Errorf("some kind of outcome never came up:\n%s", &out)
	}
	for _, r := range got.lanes {
		if r.bodiless == 0 || r.bodiless == r.calls || r.requestCuts+r.answerCuts == 0 {
			t.Errorf("%s missed a kind of body, or was never cut:\n%s", r.name, &out)
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// wantFailure runs the smallest soak, and checks that its error says each of want.
func wantFailure(t *testing.T, s soak, want ...string) {
	t.Helper()
	s.calls = minCalls
	_, err := s.run(io.Discard)
	for _, w := range want {
		if !strings.Contains(fmt.Sprint(err), w) {
			t.Errorf("got %v\nwant %q in it", err, w)
		}
	}
}

func TestSoakCatchesAClientThatRepeatsUnseen(t *testing.T) {
	s := defaultSoak()
	s.chain = func(p policy.Policy, base http.RoundTripper) http.RoundTripper {
		return newChain(p, roundTripper(func(req *http.Request) (*http.Response, error) {
			// A request of its own, with no key and no body, that the chain cannot trace.
			if resp, err := (&http.Client{Transport: base}).Post(req.URL.String(), "", nil); err == nil {
				resp.Body.Close()
			}
			return base.RoundTrip(req)
		}))
	}
	wantFailure(t, s, "applied twice", "sent more often than reported", "sent with another key or body")
}

func TestSoakCatchesFalseVerdicts(t *testing.T) {
	s := defaultSoak()
	s.chain = func(p policy.Policy, base http.RoundTripper) http.RoundTripper {
		return newChain(p, roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusCreated {
				resp.StatusCode = http.StatusBadRequest
			} else if err == nil {
				resp.StatusCode = http.StatusCreated
			}
			return resp, err
		}))
	}
	wantFailure(t, s, "applied, but reported as not", "not applied, but reported as succeeded", "proves little")
}

func TestEachKindOfLeakIsSeen(t *testing.T) {
	for name, leak := range map[string]func(t *testing.T){
		"heap": func(t *testing.T) {
			kept := make([]byte, 2*heapSlack)
			t.Cleanup(func() { clear(kept) })
		},
		"goroutines": func(t *testing.T) {
			var wg sync.WaitGroup
			for range 100 { // more than earlier tests can have left to end
				wg.Go(func() { <-t.Context().Done() })
			}
			t.Cleanup(wg.Wait)
		},
		"descriptors": func(t *testing.T) {
			if measure(0).descriptors == 0 {
				t.Skip("this system does not list descriptors")
			}
			for range 20 {
				f, err := os.Open(os.DevNull)
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { f.Close() })
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			first := measure(0)
			leak(t)
			if last := measure(0); last.grownSince(first) == nil {
				t.Errorf("no leak seen from %v to %v", first, last)
			}
		})
	}
}

func TestSoakFailsOnALeak(t *testing.T) {
	var kept sync.Map
	s := defaultSoak()
	s.chain = func(p policy.Policy, base http.RoundTripper) http.RoundTripper {
		return newChain(p, roundTripper(func(req *http.Request) (*http.Response, error) {
			kept.Store(req.URL.Path, make([]byte, 4<<10))
			return base.RoundTrip(req)
		}))
	}
	wantFailure(t, s, "something leaks")
}

func TestTooFewOrTooManyCallsAreRefused(t *testing.T) {
	for _, calls := range []int{-1, minCalls - 1, maxCalls + 1} {
		if _, err := (soak{calls: calls}).run(io.Discard); !strings.Contains(fmt.Sprint(err), fmt.Sprint("-calls is ", calls)) {
			t.Errorf("%d calls: %v", calls, err)
		}
	}
}

func TestCutterPassesExactlyThePrefix(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	accept := func() net.Conn {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	for _, inRequest := range []bool{true, false} {
		client, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		c, near := &cutter{target: listener.Addr().String()}, accept()
		c.running.Go(func() { c.relay(t.Context(), near.(*net.TCPConn), cut{request: 3, answer: 5}) })

		from, to, want, cuts := client, accept(), "012", &c.requestCuts
		if !inRequest {
			from, to, want, cuts = to, from, "01234", &c.answerCuts
		}
		_, _ = io.WriteString(from, "0123456789")
		_ = to.SetDeadline(time.Now().Add(time.Minute))
		got, err := io.ReadAll(to)
		c.running.Wait()
		if string(got) != want || err != nil || cuts.Load() != 1 || c.requestCuts.Load()+c.answerCuts.Load() != 1 {
			t.Errorf("got %q (%v) and %d cuts, want %q and one", got, err, cuts.Load(), want)
		}
	}
}
