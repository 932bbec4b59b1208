package storetest

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// stall starts a request whose process cannot renew its lease, and lets it run out.
func (w *world) stall(key string, status int) (finish func() *httptest.ResponseRecorder) {
	finish = w.start(faulty(w.There, faults{Renew: outage}), w.answer(status), post(key))
	time.Sleep(lease)
	return finish
}

// abandon leaves an effect and a claim, as a process that was killed would.
func (w *world) abandon(key string) {
	send(w.wrap(faulty(w.There, faults{End: outage}), w.answer(201)), post(key))
	time.Sleep(lease)
}

var leaseTests = map[string]func(*world){
	"an abandoned claim is unknown until it is released": func(w *world) {
		w.abandon("k")
		h := w.wrap(w.Here, w.answer(201))
		time.Sleep(retention - time.Minute)
		w.want(send(h, post("k")), 500, replayed, "outcome-unknown")
		w.wantRelease("k", true, "")
		w.want(send(h, post("k")), 201, fresh, "run 2")
	},

	"a failure can be released": func(w *world) {
		send(w.wrap(w.There, w.answer(500)), post("k"))
		w.wantRelease("k", true, "")
		w.want(send(w.wrap(w.Here, w.answer(201)), post("k")), 201, fresh, "run 2")
	},

	"a late owner whose key nobody took still settles it": func(w *world) {
		finish := w.stall("k", 201)
		h := w.wrap(w.Here, w.answer(201))
		w.want(send(h, post("k")), 500, replayed, "outcome-unknown")
		w.want(finish(), 201, fresh, "run 1")
		w.want(send(h, post("k")), 201, replayed, "run 1")
	},

	"an old owner cannot overwrite or free a newer claim": func(w *world) {
		// Only a success is still the old owner's to report.
		for status, heard := range map[int]int{200: 200, 402: 503, 429: 503, 500: 503} {
			key := strconv.Itoa(status)
			finishOld := w.stall(key, status)
			w.wantRelease(key, true, "")
			finishNew := w.start(w.Here, w.answer(201), post(key))
			w.want(finishOld(), heard, fresh, "")
			h := w.wrap(w.There, w.answer(202))
			w.want(send(h, post(key)), 409, fresh, "in-progress")
			w.want(finishNew(), 201, fresh, "run")
			w.want(send(h, post(key)), 201, replayed, "run")
		}
	},

	"an old owner cannot overwrite the answer of a rerun": func(w *world) {
		finishOld := w.stall("k", 200)
		h := w.wrap(w.Here, w.answer(201), inbox.WithRerunAbandoned())
		w.want(send(h, post("k")), 201, fresh, "run 1")
		w.want(finishOld(), 200, fresh, "run 2")
		w.want(send(h, post("k")), 201, replayed, "run 1")
	},

	"an owner that finds its claim gone is cancelled": func(w *world) {
		var back atomic.Bool
		store := faulty(w.There, faults{Renew: func() error {
			if back.Load() {
				return nil
			}
			return outage()
		}})
		finish := w.start(store, func(_ http.ResponseWriter, r *http.Request) {
			if r.Context().Err() == nil {
				w.Error("the handler's context is still live")
			}
		}, post("k"))
		time.Sleep(lease + time.Second)
		w.wantRelease("k", true, "")
		back.Store(true)
		time.Sleep(lease / 3)
		w.want(finish(), 503, fresh, "not-recorded")
	},

	"one of many takes an abandoned claim over": func(w *world) {
		w.abandon("k")
		rerun := inbox.WithRerunAbandoned()
		handlers := []http.Handler{w.wrap(w.Here, w.answer(201), rerun), w.wrap(w.There, w.answer(201), rerun)}
		w.want(send(handlers[0], request("POST", "/other", "k", "")), 422, fresh, "key-reused")
		var wg sync.WaitGroup
		for i := range 6 {
			wg.Go(func() {
				if got := send(handlers[i%2], post("k")); got.Code != 201 && got.Code != 409 {
					w.Errorf("got %d %s, want 201 or 409", got.Code, got.Body)
				}
			})
		}
		wg.Wait()
		w.wantLedger(2, 2)
	},

	"only a success of a rerun ends the doubt": func(w *world) {
		w.abandon("k")
		for _, status := range []int{409, 429, 501} {
			w.want(send(w.wrap(w.Here, w.answer(status), inbox.WithRerunAbandoned()), post("k")), 500, fresh, "outcome-unknown")
			w.want(send(w.wrap(w.There, w.answer(201)), post("k")), 500, replayed, "outcome-unknown")
		}
		w.want(send(w.wrap(w.Here, w.answer(201), inbox.WithRerunAbandoned()), post("k")), 201, fresh, "run 5")
	},

	"a save outlasts a short outage": func(w *world) {
		healed := time.Now().Add(100 * time.Millisecond)
		h := w.wrap(faulty(w.Here, faults{End: func() error {
			if time.Now().Before(healed) {
				return outage()
			}
			return nil
		}}), w.answer(201))
		w.want(send(h, post("k")), 201, fresh, "run 1")
		w.want(send(h, post("k")), 201, replayed, "run 1")
	},
}
