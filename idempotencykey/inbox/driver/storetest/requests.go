package storetest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

var requestTests = map[string]func(*world){
	"a repeat gets the first answer": func(w *world) {
		w.want(send(w.wrap(w.Here, w.answer(201)), post("k")), 201, fresh, "run 1")
		again := send(w.wrap(w.There, w.answer(201)), post(`"k"`))
		w.want(again, 201, replayed, "run 1")
		if got := again.Header().Get("Location"); got != "/runs/1" {
			w.Errorf("Location is %q, want /runs/1", got)
		}
		w.wantLedger(1, 1)
	},

	"duplicates that arrive together run once": func(w *world) {
		handlers := []http.Handler{w.wrap(w.Here, w.answer(201)), w.wrap(w.There, w.answer(201))}
		const keys = 5
		var wg sync.WaitGroup
		for i := range keys * 6 {
			wg.Go(func() {
				if got := send(handlers[i%2], post(strconv.Itoa(i/6))); got.Code != 201 && got.Code != 409 {
					w.Errorf("got %d %s, want 201 or 409", got.Code, got.Body)
				}
			})
		}
		wg.Wait()
		w.wantLedger(keys, keys)
	},

	"a duplicate of a running request is told to come back": func(w *world) {
		finish := w.start(w.Here, w.answer(201), post("k"))
		h := w.wrap(w.Here, w.answer(201))
		during := send(h, post("k"))
		w.want(during, 409, fresh, "in-progress")
		if got := during.Header().Get("Retry-After"); got != "1" {
			w.Errorf("Retry-After is %q, want 1", got)
		}
		w.want(send(h, request("POST", "/points", "k", "twenty")), 422, fresh, "key-reused")
		w.want(finish(), 201, fresh, "run 1")
		w.want(send(h, post("k")), 201, replayed, "run 1")
		w.wantLedger(1, 1)
	},

	"a key is bound to its request": func(w *world) {
		h := w.wrap(w.Here, w.answer(201))
		send(h, post("k"))
		for _, other := range []*http.Request{
			request("PATCH", "/points", "k", "ten"),
			request("POST", "/point", "k", "ten"),
			request("POST", "/points?a=1", "k", "ten"),
			request("POST", "/points", "k", "ten "),
			request("POST", "/pointst", "k", "en"),
		} {
			w.want(send(h, other), 422, fresh, "key-reused")
		}
		w.want(send(h, post("k")), 201, replayed, "run 1")
		w.wantLedger(1, 1)
	},

	"callers have separate records": func(w *world) {
		h := w.wrap(w.Here, w.answer(201))
		callers := []struct{ user, key string }{{"a", "bc"}, {"b", "bc"}, {"ab", "c"}, {"\x00'; --\xff", "bc"}}
		for _, marker := range []string{fresh, replayed} {
			for i, c := range callers {
				r := post(c.key)
				r.Header.Set("User", c.user)
				w.want(send(h, r), 201, marker, "run "+strconv.Itoa(i+1))
			}
		}
		w.wantLedger(4, 4)
	},

	"a rejection is rolled back and recorded": func(w *world) {
		statuses := []int{400, 402, 404, 409, 422}
		for _, status := range statuses {
			key := strconv.Itoa(status)
			w.want(send(w.wrap(w.Here, w.answer(status)), post(key)), status, fresh, "run")
			w.want(send(w.wrap(w.There, w.answer(201)), post(key)), status, replayed, "run")
		}
		w.wantLedger(len(statuses), 0)
	},

	"a refusal is rolled back and not recorded": func(w *world) {
		statuses := []int{307, 308, 401, 403, 407, 421, 425, 429}
		for _, status := range statuses {
			key := strconv.Itoa(status)
			w.want(send(w.wrap(w.Here, w.answer(status)), post(key)), status, fresh, "run")
			w.want(send(w.wrap(w.There, w.answer(201)), request("POST", "/next-hop", key, "")), 201, fresh, "run")
		}
		w.wantLedger(2*len(statuses), len(statuses))
	},

	"a failure runs again only if it was rolled back": func(w *world) {
		// A repeat never gets 408 or 499, which as a replay would mean "not applied".
		for status, again := range map[int]int{500: 500, 503: 503, 408: 500, 499: 500} {
			key := strconv.Itoa(status)
			if got := send(w.wrap(w.Here, w.answer(status)), post(key)); status == 499 && !w.transactional {
				w.want(got, 500, fresh, "outcome-unknown")
			} else {
				w.want(got, status, fresh, "run")
			}
			if got := send(w.wrap(w.There, w.answer(201)), post(key)); w.transactional {
				w.want(got, 201, fresh, "run")
			} else {
				w.want(got, again, replayed, "")
			}
		}
		if w.transactional {
			w.wantLedger(8, 4)
		} else {
			w.wantLedger(4, 4)
		}
	},

	"a panic leaves no key in progress": func(w *world) {
		w.wantPanic(func() {
			send(w.wrap(w.Here, func(rw http.ResponseWriter, r *http.Request) {
				w.answer(201)(rw, r)
				panic("boom")
			}), post("k"))
		})
		if got := send(w.wrap(w.Here, w.answer(201)), post("k")); w.transactional {
			w.want(got, 201, fresh, "run 2")
			w.wantLedger(2, 1)
		} else {
			w.want(got, 500, replayed, "outcome-unknown")
			w.wantLedger(1, 1)
		}
	},

	"a handler that times out in silence has not succeeded": func(w *world) {
		h := w.wrap(w.Here, func(_ http.ResponseWriter, r *http.Request) {
			w.apply(r.Context())
			<-r.Context().Done()
		})
		w.want(send(h, post("k")), 500, fresh, "outcome-unknown")
		w.wantLedger(1, 0)
	},

	"the record is saved after the client has left": func(w *world) {
		ctx, leave := context.WithCancel(w.Context())
		finish := w.start(w.Here, w.answer(201), post("k").WithContext(ctx))
		leave()
		finish()
		w.want(send(w.wrap(w.There, w.answer(201)), post("k")), 201, replayed, "run 1")
		w.wantLedger(1, 1)
	},

	"a long handler keeps its key": func(w *world) {
		finish := w.start(w.Here, w.answer(201), post("k"))
		for range 3 {
			time.Sleep(lease + time.Second)
			w.want(send(w.wrap(w.Here, w.answer(201), inbox.WithRerunAbandoned()), post("k")), 409, fresh, "in-progress")
		}
		w.want(finish(), 201, fresh, "run 1")
		time.Sleep(retention - time.Second)
		w.want(send(w.wrap(w.There, w.answer(201)), post("k")), 201, replayed, "run 1")
		w.wantLedger(1, 1)
	},

	"a key is new again after its retention": func(w *world) {
		h := w.wrap(w.Here, w.answer(201))
		send(h, post("k"))
		time.Sleep(retention - time.Second)
		w.want(send(h, post("k")), 201, replayed, "run 1")
		time.Sleep(lease + time.Second)
		for _, marker := range []string{fresh, replayed} {
			w.want(send(h, request("POST", "/other", "k", "")), 201, marker, "run 2")
		}
		w.wantLedger(2, 2)
	},

	"an oversized response is sent once and never run again": func(w *world) {
		h := w.wrap(w.Here, func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Type", "text/csv")
			w.answer(201)(rw, r)
			_, _ = rw.Write([]byte(strings.Repeat("x", 100)))
		}, inbox.WithMaxResponseBytes(64))
		w.want(send(h, post("k")), 201, fresh, "run 1"+strings.Repeat("x", 100))
		again := send(h, post("k"))
		w.want(again, 201, replayed, "")
		if header := again.Header(); again.Body.Len() > 0 || header.Get("Idempotent-Body-Omitted") != "true" ||
			header.Get("Location") != "/runs/1" || header.Get("Content-Type") != "" {
			w.Errorf("the replay has headers %v and body %q", header, again.Body)
		}
		w.wantLedger(1, 1)
	},

	"any bytes are stored as they are": func(w *world) {
		body := strings.Repeat("\x00\xff'$1?", 5000)
		h := w.wrap(w.Here, func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write([]byte(body)) })
		w.want(send(h, post("k")), 200, fresh, body)
		w.want(send(h, post("k")), 200, replayed, body)
	},

	"a request without an optional key runs every time": func(w *world) {
		for _, status := range []int{201, 201, 400, 500} {
			w.want(send(w.wrap(w.Here, w.answer(status), inbox.WithOptionalKey()), post("")), status, fresh, "run")
		}
		w.wantLedger(4, 2)
	},

	"a store that is down at the claim means no run": func(w *world) {
		w.want(send(w.wrap(faulty(w.Here, faults{Claim: outage}), w.answer(201)), post("k")), 503, fresh, "store-unavailable")
		w.wantLedger(0, 0)
	},

	"a store that is down at the save never doubles the effect": func(w *world) {
		down, up := w.wrap(faulty(w.Here, faults{End: outage}), w.answer(201)), w.wrap(w.There, w.answer(201))
		if w.transactional {
			w.want(send(down, post("k")), 503, fresh, "not-recorded")
			w.want(send(up, post("k")), 201, fresh, "run 2")
			w.wantLedger(2, 1)
			return
		}
		w.want(send(down, post("k")), 201, fresh, "run 1")
		w.want(send(up, post("k")), 409, fresh, "in-progress")
		time.Sleep(lease)
		w.want(send(up, post("k")), 500, replayed, "outcome-unknown")
		w.wantLedger(1, 1)
	},

	"a rejection that could not be recorded is not passed on": func(w *world) {
		got := send(w.wrap(faulty(w.Here, faults{End: outage}), w.answer(402)), post("k"))
		w.want(got, 503, fresh, "not-recorded")
		if location := got.Header().Get("Location"); location != "" {
			w.Errorf("the handler's Location %q got out", location)
		}
	},

	"only an unknown outcome can be released": func(w *world) {
		w.wantRelease("k", false, "")
		finish := w.start(w.Here, w.answer(201), post("k"))
		w.wantRelease("k", false, "still running")
		finish()
		w.wantRelease("k", false, "outcome is known")
		w.want(send(w.wrap(w.Here, w.answer(201)), post("k")), 201, replayed, "run 1")
	},

	"a flush sends nothing before a commit": func(w *world) {
		response := httptest.NewRecorder()
		h := w.wrap(w.Here, func(rw http.ResponseWriter, r *http.Request) {
			w.answer(201)(rw, r)
			if err := http.NewResponseController(rw).Flush(); err != nil {
				w.Error(err)
			}
			if sent := response.Flushed || response.Body.Len() > 0; sent == w.transactional {
				w.Errorf("sent by the flush: %t", sent)
			}
			_, _ = rw.Write([]byte(" and more"))
		})
		h.ServeHTTP(response, post("k"))
		w.want(response, 201, fresh, "run 1 and more")
		w.want(send(h, post("k")), 201, replayed, "run 1 and more")
	},
}

func (w *world) wantRelease(key string, want bool, problem string) {
	w.Helper()
	got, err := inbox.Release(w.Context(), w.Here, w.scope, key)
	if got != want || (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
		w.Errorf("Release returned %t, %v; want %t and an error with %q", got, err, want, problem)
	}
}
