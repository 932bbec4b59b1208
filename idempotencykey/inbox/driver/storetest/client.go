package storetest

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// panics stands for a handler's panic in a list of statuses.
const panics = 0

var errNoAnswer = errors.New("the connection broke")

// network is the way from a client to a handler.
type network func(*http.Request, []byte) (*httptest.ResponseRecorder, error)

func (n network) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	response, err := n(r, body)
	if err != nil {
		return nil, err
	}
	resp := response.Result()
	resp.Request = r
	return resp, nil
}

// arrive serves a copy of r. A panic breaks the connection, as in a server.
func arrive(h http.Handler, r *http.Request, body []byte) (response *httptest.ResponseRecorder, err error) {
	defer func() {
		if p := recover(); p == "boom" {
			err = errNoAnswer
		} else if p != nil {
			panic(p)
		}
	}()
	return send(h, request(r.Method, r.URL.Path, r.Header.Get("Idempotency-Key"), string(body))), nil
}

// call makes one call through our own chain, with its defaults.
func (w *world) call(n network) policy.Report {
	w.Helper()
	client := &http.Client{Transport: transport.MustNew(policy.Keyed(), transport.WithBase(n))}
	resp, err := client.Post("http://inbox.invalid/points", "text/plain", strings.NewReader("ten"))
	if err == nil {
		defer resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

// script returns a handler that answers with each status in turn, and then with
// the last. It makes its write unless the status denies one that would last.
func (w *world) script(statuses ...int) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		status := statuses[0]
		if len(statuses) > 1 {
			statuses = statuses[1:]
		}
		denies := status == 307 || status == 501 || status >= 400 && status < 500 && status != 408 && status != 499
		if w.transactional || !denies {
			w.apply(r.Context())
		}
		if status == panics {
			panic("boom")
		}
		rw.WriteHeader(status)
		_ = http.NewResponseController(rw).Flush()
	}
}

func (w *world) wantTruth(story string, got policy.Outcome, effects int) {
	w.Helper()
	if effects > 1 || got != policy.Unknown && (got == policy.Succeeded) != (effects == 1) {
		w.Errorf("%s: the outcome is %v, with %d effects", story, got, effects)
	}
}

var clientTests = map[string]func(*world){
	"our client learns all that the inbox knows": func(w *world) {
		const ok, no, later, unknown = policy.Succeeded, policy.Permanent, policy.Transient, policy.Unknown
		for _, c := range []struct {
			statuses       []int
			lost           int // answers
			shared, leased policy.Outcome
		}{
			{[]int{201}, 0, ok, ok},
			{[]int{201}, 3, ok, ok},
			{[]int{201}, 4, unknown, unknown},
			{[]int{402}, 0, no, no},
			{[]int{402, 201}, 1, no, no},
			{[]int{409, 201}, 0, no, no},
			{[]int{409, 201}, 1, no, no},
			{[]int{401}, 0, no, no},
			{[]int{401}, 1, unknown, unknown},
			{[]int{429}, 0, later, later},
			{[]int{429, 201}, 0, ok, ok},
			{[]int{500, 201}, 0, ok, unknown},
			{[]int{500, 402}, 2, no, unknown},
			{[]int{408, 201}, 0, ok, unknown},
			{[]int{499, 201}, 0, ok, unknown},
			{[]int{panics, 201}, 0, ok, unknown},
		} {
			story, before := fmt.Sprintf("%v with %d answers lost", c.statuses, c.lost), w.Effects()
			h := w.wrap(w.Here, w.script(c.statuses...))
			got := w.call(func(r *http.Request, body []byte) (*httptest.ResponseRecorder, error) {
				response, err := arrive(h, r, body)
				if c.lost--; c.lost >= 0 {
					return nil, errNoAnswer
				}
				return response, err
			})
			w.wantTruth(story, got.Outcome, w.Effects()-before)
			if want := map[bool]policy.Outcome{true: c.shared, false: c.leased}[w.transactional]; got.Outcome != want {
				w.Errorf("%s: the outcome is %v, want %v", story, got.Outcome, want)
			}
		}
	},

	"our client waits for a request that outlives its attempt": func(w *world) {
		h := w.wrap(w.Here, func(rw http.ResponseWriter, r *http.Request) {
			time.Sleep(12 * time.Second)
			w.answer(201)(rw, r)
		})
		conflicts := 0
		got := w.call(func(r *http.Request, body []byte) (*httptest.ResponseRecorder, error) {
			done := make(chan *httptest.ResponseRecorder, 1)
			go func() { response, _ := arrive(h, r, body); done <- response }()
			select {
			case response := <-done:
				if response.Code == http.StatusConflict {
					conflicts++
				}
				return response, nil
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
		})
		if got.Outcome != policy.Succeeded || conflicts == 0 {
			w.Errorf("got %+v after %d conflicts, want success after some", got, conflicts)
		}
		w.wantLedger(1, 1)
	},

	"no run of accidents leads our client to a false verdict": func(w *world) {
		statuses := []int{panics, 200, 201, 201, 201, 302, 303, 307, 400, 401, 402, 408, 409, 422, 429, 499, 500, 501, 503}
		seen := map[policy.Outcome]bool{}
		for seed := range 40 {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			pick := func() int { return statuses[random.IntN(len(statuses))] }
			flaky := func() error { return []error{outage(), nil, nil, nil, nil, nil}[random.IntN(6)] }
			h := w.wrap(faulty(w.Here, faults{Claim: flaky, End: flaky}), w.script(pick(), pick(), pick(), 201))

			// A request that is held up arrives after the client has made up its mind.
			var heldUp []func()
			before := w.Effects()
			got := w.call(func(r *http.Request, body []byte) (*httptest.ResponseRecorder, error) {
				switch random.IntN(5) {
				case 0:
					heldUp = append(heldUp, func() { _, _ = arrive(h, r, body) })
				case 1:
					_, _ = arrive(h, r, body)
				default:
					return arrive(h, r, body)
				}
				return nil, errNoAnswer
			})
			for _, late := range heldUp {
				late()
				time.Sleep(lease)
			}
			w.wantTruth("seed "+strconv.Itoa(seed), got.Outcome, w.Effects()-before)
			seen[got.Outcome] = true
		}
		if !seen[policy.Succeeded] || !seen[policy.Permanent] || !seen[policy.Unknown] {
			w.Errorf("the only outcomes were %v", seen)
		}
	},
}
