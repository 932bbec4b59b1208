package storetest

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

func closing(key string, age time.Duration) *http.Request {
	r := post(key)
	r.Header.Set(keyrecord.CloseHeader, keyrecord.FormatAge(age))
	return r
}

func (w *world) wantRecord(got *httptest.ResponseRecorder, key string, status int, want keyrecord.State) {
	w.Helper()
	header := got.Result().Header
	if state := keyrecord.Read(header, got.Code, key); got.Code != status || state != want || want == "" && header[keyrecord.Header] != nil {
		w.Errorf("got %d %v %.200s; want %d, marked %q", got.Code, header, got.Body, status, want)
	}
}

var closeTests = map[string]func(*world){
	"only an answer that is recorded is marked as stored": func(w *world) {
		for _, status := range []int{201, 303, 402} {
			key := strconv.Itoa(status)
			for _, r := range []*http.Request{post(key), post(key), closing(key, retention)} {
				got := send(w.wrap(w.Here, w.answer(status)), r)
				w.wantRecord(got, key, status, keyrecord.Stored)
			}
		}
		w.wantLedger(3, 2)
		for _, status := range []int{307, 401, 429, 500} {
			w.wantRecord(send(w.wrap(w.Here, w.answer(status)), post("k")), "k", status, "")
		}
		lost := send(w.wrap(faulty(w.Here, faults{End: outage}), w.answer(201)), post("lost"))
		w.wantRecord(lost, "lost", lost.Code, "")
	},

	"a closed key turns its late request away": func(w *world) {
		time.Sleep(time.Minute)
		here, there := w.wrap(w.Here, w.answer(201)), w.wrap(w.There, w.answer(201))
		first := send(here, closing("k", time.Second))
		w.want(first, 410, fresh, "urn:saferetry:inbox:key-closed")
		w.wantRecord(first, "k", 410, keyrecord.Closed)
		time.Sleep(retention - time.Second)
		for _, r := range []*http.Request{post("k"), closing("k", retention)} {
			got := send(there, r)
			w.want(got, 410, replayed, "urn:saferetry:inbox:key-closed")
			w.wantRecord(got, "k", 410, keyrecord.Closed)
			if !keyrecord.Remembers(got.Header(), retention) {
				w.Errorf("the replay does not vouch for the key: %v", got.Header())
			}
		}
		w.wantLedger(0, 0)
	},

	"a close reaches only its own scope and request": func(w *world) {
		time.Sleep(time.Minute)
		h := w.wrap(w.Here, w.answer(201))
		stranger := closing("k", 0)
		stranger.Header.Set("User", "stranger")
		w.wantRecord(send(h, stranger), "k", 410, keyrecord.Closed)
		w.want(send(h, post("k")), 201, fresh, "run 1")
		other := request("POST", "/other", "k", "")
		other.Header.Set(keyrecord.CloseHeader, "1")
		w.wantRecord(send(h, other), "k", 422, "")
	},

	"a close leaves running work alone": func(w *world) {
		time.Sleep(time.Minute)
		finish := w.start(w.Here, w.answer(201), post("k"))
		h := w.wrap(w.Here, w.answer(201))
		w.wantRecord(send(h, post("k")), "k", 409, keyrecord.Running)
		w.wantRecord(send(h, closing("k", 0)), "k", 409, keyrecord.Running)
		w.wantRecord(finish(), "k", 201, keyrecord.Stored)
		w.want(send(w.wrap(w.There, w.answer(201)), closing("k", 0)), 201, replayed, "run 1")
		w.wantLedger(1, 1)
	},

	"a failure can be closed only if it was rolled back": func(w *world) {
		time.Sleep(time.Minute)
		h := w.wrap(w.Here, w.answer(502))
		send(h, post("k"))
		if got := send(h, closing("k", 0)); w.transactional {
			w.wantRecord(got, "k", 410, keyrecord.Closed)
		} else {
			w.wantRecord(got, "k", 500, keyrecord.Unknown)
			w.wantRecord(send(h, post("k")), "k", 502, keyrecord.Unknown)
		}
		w.wantLedger(1, 0)
	},

	"a key older than the records is not closed": func(w *world) {
		h := w.wrap(w.Here, w.answer(201))
		time.Sleep(time.Minute)
		w.wantRecord(send(h, closing("before the store", time.Minute+time.Second)), "before the store", 500, keyrecord.Unknown)
		send(h, post("expired"))
		time.Sleep(retention + lease + time.Second)
		w.wantRecord(send(h, closing("expired", retention+lease)), "expired", 500, keyrecord.Unknown)
		w.wantRecord(send(h, closing("nearly", retention-time.Second)), "nearly", 500, keyrecord.Unknown)
		w.want(send(h, post("nearly")), 201, fresh, "run 2")
	},

	"a close that was held up does not vouch for a key older than the store": func(w *world) {
		// The key was first sent a second before the store began, and its close has
		// spent a minute on the way.
		time.Sleep(time.Minute)
		got := send(w.wrap(w.Here, w.answer(201)), closing("k", time.Second))
		if keyrecord.Remembers(got.Header(), time.Minute+time.Second) || !keyrecord.Remembers(got.Header(), time.Second) {
			w.Errorf("the store is a minute old, and answered with %v", got.Header())
		}
	},

	"of a request and its close only one wins": func(w *world) {
		time.Sleep(time.Minute)
		here, there := w.wrap(w.Here, w.answer(201)), w.wrap(w.There, w.answer(201))
		applied := 0
		for i := range 20 {
			var (
				wg               sync.WaitGroup
				toWrite, toClose int
				key              = strconv.Itoa(i)
			)
			racers := []func(){
				func() { toWrite = send(here, post(key)).Code },
				func() { toClose = send(there, closing(key, 0)).Code },
			}
			wg.Go(racers[i%2])
			wg.Go(racers[1-i%2])
			wg.Wait()
			final := send(there, closing(key, 0)).Code
			if toWrite != final && toWrite != 409 || toClose != final && toClose != 409 || final != 201 && final != 410 {
				w.Errorf("the request got %d, its close %d, and a later close %d", toWrite, toClose, final)
			}
			if final == 201 {
				applied++
			}
		}
		w.wantLedger(applied, applied)
	},

	"a close that could not be recorded promises nothing": func(w *world) {
		time.Sleep(time.Minute)
		for _, f := range []faults{{Claim: outage}, {Began: outage}, {End: outage}} {
			w.wantRecord(send(w.wrap(faulty(w.Here, f), w.answer(201)), closing("k", 0)), "k", 503, "")
		}
		w.wantLedger(0, 0)
	},

	"Commit keeps the work behind a recorded rejection and no other": func(w *world) {
		committing := func(status int) http.Handler {
			return w.wrap(w.Here, func(rw http.ResponseWriter, r *http.Request) {
				inbox.Commit(r.Context())
				w.answer(status)(rw, r)
			})
		}
		w.wantRecord(send(committing(402), post("declined")), "declined", 402, keyrecord.Stored)
		w.want(send(committing(402), post("declined")), 402, replayed, "run 1")
		w.wantLedger(1, 1)
		send(committing(429), post("refused"))
		send(committing(500), post("failed"))
		w.wantLedger(3, 1)
	},
}
