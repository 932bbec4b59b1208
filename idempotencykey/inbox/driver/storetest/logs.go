package storetest

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// journal is the log as an operator reads it.
type journal struct{ bytes.Buffer }

func (j *journal) option() inbox.Option {
	return inbox.WithLogger(slog.New(slog.NewJSONHandler(j, nil)))
}

// lastClaim empties the journal, and returns the claim of its last entry.
func (w *world) lastClaim(j *journal, key string) string {
	w.Helper()
	defer j.Reset()
	lines := strings.Split(strings.TrimSpace(j.String()), "\n")
	var entry struct{ Key, Claim string }
	err := json.Unmarshal([]byte(lines[len(lines)-1]), &entry)
	if err != nil || entry.Key != key || entry.Claim == "" || strings.Contains(j.String(), w.scope) {
		w.Errorf("want the key %q and a claim in the log, and no scope; it is %q", key, j)
	}
	return entry.Claim
}

func (w *world) wantClaimReleased(claim string, want bool) {
	w.Helper()
	if got, err := inbox.ReleaseClaim(w.Context(), w.There, claim); got != want || err != nil {
		w.Errorf("ReleaseClaim returned %t, %v; want %t", got, err, want)
	}
}

// wantReleaseFromLog releases a key with nothing but the log, and runs it again.
func (w *world) wantReleaseFromLog(j *journal, key string) {
	w.Helper()
	w.wantClaimReleased(w.lastClaim(j, key), true)
	w.want(send(w.wrap(w.Here, w.answer(201)), post(key)), 201, fresh, "run")
}

var quietTests = map[string]func(*world){
	"a known outcome is not logged": func(w *world) {
		statuses := []int{201, 402, 429}
		if w.transactional {
			statuses = append(statuses, 408, 500)
		}
		var j journal
		for _, status := range statuses {
			for range 2 {
				send(w.wrap(w.Here, w.answer(status), j.option()), post(strconv.Itoa(status)))
			}
		}
		if j.Len() > 0 {
			w.Errorf("the log is %s", &j)
		}
	},
}

var logTests = map[string]func(*world){
	"a failed request is released from the log": func(w *world) {
		var j journal
		for _, status := range []int{408, 499, 500, 503} {
			key := strconv.Itoa(status)
			send(w.wrap(w.Here, w.answer(status), j.option()), post(key))
			w.wantReleaseFromLog(&j, key)
		}
		w.wantPanic(func() { send(w.wrap(w.Here, w.script(panics), j.option()), post("panic")) })
		w.wantReleaseFromLog(&j, "panic")
	},

	"a failed message is released from the log": func(w *world) {
		var j journal
		consumer, err := inbox.NewConsumer(w.Here, j.option())
		if err != nil {
			w.Fatal(err)
		}
		_, _ = consumer.Do(w.Context(), w.scope, "m", func(context.Context) error { return errBroken })
		w.wantClaimReleased(w.lastClaim(&j, "m"), true)
		w.wantDelivery(w.Here, "m", nil, true, nil)
	},

	"a run that was not recorded is released from the log": func(w *world) {
		var j journal
		send(w.wrap(faulty(w.Here, faults{End: outage}), w.answer(500), j.option()), post("k"))
		time.Sleep(lease)
		w.wantReleaseFromLog(&j, "k")
	},

	"a repeat logs the claim in its way": func(w *world) {
		w.abandon("abandoned")
		send(w.wrap(w.There, w.answer(500)), post("failed"))
		var j journal
		for _, key := range []string{"abandoned", "failed"} {
			send(w.wrap(w.Here, w.answer(201), j.option()), post(key))
			w.wantReleaseFromLog(&j, key)
		}
	},

	"a rerun that settles nothing is released from the log": func(w *world) {
		w.abandon("k")
		var j journal
		send(w.wrap(w.Here, w.answer(402), j.option(), inbox.WithRerunAbandoned()), post("k"))
		w.wantReleaseFromLog(&j, "k")
	},

	"an old entry cannot release a later run": func(w *world) {
		var j journal
		h := w.wrap(w.Here, w.answer(500), j.option())
		send(h, post("k"))
		old := w.lastClaim(&j, "k")
		w.wantClaimReleased(old, true)
		send(h, post("k"))
		w.wantClaimReleased(old, false)
		w.want(send(h, post("k")), 500, replayed, "run 2")
	},

	"the slower of two operators cannot release a later run": func(w *world) {
		var j journal
		h := w.wrap(w.Here, w.answer(500), j.option())
		send(h, post("k"))
		claim := w.lastClaim(&j, "k")
		overtaken := faulty(w.There, faults{Resolve: func() error {
			w.wantClaimReleased(claim, true)
			send(h, post("k"))
			return nil
		}})
		if released, err := inbox.ReleaseClaim(w.Context(), overtaken, claim); released || err != nil {
			w.Errorf("ReleaseClaim returned %t, %v; want false", released, err)
		}
		w.want(send(h, post("k")), 500, replayed, "run 2")
	},
}
