package storetest

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

var keep = inbox.WithKeepUnknown()

// listed returns this test's kept keys, and wants them to be those named.
func (w *world) listed(want ...string) []inbox.UnknownKey {
	w.Helper()
	keys, err := inbox.ListUnknown(w.Context(), w.There)
	keys = slices.DeleteFunc(keys, func(k inbox.UnknownKey) bool { return k.Scope != w.scope })
	if err != nil || !slices.EqualFunc(keys, want, func(k inbox.UnknownKey, key string) bool { return k.Key == key }) {
		w.Fatalf("ListUnknown returned %+v, %v; want the keys %q", keys, err, want)
	}
	return keys
}

func (w *world) wantSettled(claim string, answer inbox.Answer, want bool) {
	w.Helper()
	if got, err := inbox.SettleClaim(w.Context(), w.There, claim, answer); got != want || err != nil {
		w.Errorf("SettleClaim returned %t, %v; want %t", got, err, want)
	}
}

var keptTests = map[string]func(*world){
	"a known outcome expires even where unknown ones are kept": func(w *world) {
		h := w.wrap(w.Here, w.answer(201), keep)
		send(h, post("applied"))
		send(w.wrap(w.Here, w.answer(402), keep), post("rejected"))
		w.listed()
		time.Sleep(retention + lease)
		w.want(send(h, post("applied")), 201, fresh, "run 3")
		w.want(send(h, post("rejected")), 201, fresh, "run 4")
	},
}

var unknownTests = map[string]func(*world){
	"an unknown key waits for a person": func(w *world) {
		started := time.Now()
		send(w.wrap(w.Here, w.answer(502), keep), request("PATCH", "/points/9?token=secret", "failed", ""))
		time.Sleep(time.Second)
		send(w.wrap(faulty(w.Here, faults{End: outage}), w.answer(201), keep), post("abandoned"))
		w.wantPanic(func() { send(w.wrap(w.Here, w.script(panics), keep), post("panicked")) })
		w.listed("failed", "panicked")

		time.Sleep(3 * retention)
		h := w.wrap(w.There, w.answer(201))
		w.want(send(h, post("abandoned")), 500, replayed, "outcome-unknown")
		got := send(h, request("PATCH", "/points/9?token=secret", "failed", ""))
		if w.want(got, 502, replayed, "run 1"); len(got.Header()) != 3 {
			w.Errorf("the replay has headers %v, want only Location and the two markers", got.Header())
		}
		k := w.listed("failed", "abandoned", "panicked")[0]
		if k.Method != http.MethodPatch || k.Path != "/points/9" || !k.Started.Equal(started) || !k.Expires.IsZero() {
			w.Errorf("the key is listed as %+v", k)
		}
		w.wantLedger(3, 3)
	},

	"a key that is settled as applied gets the operator's answer for its retention": func(w *world) {
		h := w.wrap(w.Here, w.script(502, 200), keep)
		send(h, post("k"))
		time.Sleep(2 * retention)
		claim := w.listed("k")[0].Claim
		w.wantSettled(claim, inbox.Answer{Status: 201, Header: http.Header{"Location": {"/runs/1"}}, Body: []byte("found")}, true)
		w.wantSettled(claim, inbox.Answer{}, false)
		w.wantClaimReleased(claim, false)
		w.listed()

		time.Sleep(retention - time.Second)
		got := send(h, closing("k", 0))
		if w.want(got, 201, replayed, "found"); got.Header().Get("Location") != "/runs/1" {
			w.Errorf("the replay has headers %v", got.Header())
		}
		w.wantRecord(got, "k", 201, keyrecord.Stored)
		w.wantLedger(1, 1)
		time.Sleep(lease + time.Second)
		w.want(send(h, post("k")), 200, fresh, "")
	},

	"a listed message can be settled either way": func(w *world) {
		consumer, err := inbox.NewConsumer(w.Here, quiet, keep)
		if err != nil {
			w.Fatal(err)
		}
		for _, id := range []string{"\x00applied\xff", "not applied"} {
			_, _ = consumer.Do(w.Context(), w.scope, id, func(context.Context) error { return errBroken })
			time.Sleep(2 * retention)
		}
		keys := w.listed("\x00applied\xff", "not applied")
		w.wantSettled(keys[0].Claim, inbox.Answer{}, true)
		w.wantClaimReleased(keys[1].Claim, true)
		w.wantDelivery(w.Here, keys[0].Key, nil, false, nil)
		w.wantDelivery(w.Here, keys[1].Key, nil, true, nil)
	},

	"an old owner cannot undo what an operator has settled": func(w *world) {
		var j journal
		finish := w.stall("k", 429)
		h := w.wrap(w.Here, w.answer(201), j.option())
		send(h, post("k"))
		w.wantSettled(w.lastClaim(&j, "k"), inbox.Answer{}, true)
		w.want(finish(), 503, fresh, "not-recorded")
		w.want(send(h, post("k")), 200, replayed, "")
	},

	"a run that has come back to life cannot be settled": func(w *world) {
		var j journal
		finish := w.stall("k", 201)
		send(w.wrap(w.Here, w.answer(201), j.option()), post("k"))
		overtaken := faulty(w.There, faults{Resolve: func() error { finish(); return nil }})
		settled, err := inbox.SettleClaim(w.Context(), overtaken, w.lastClaim(&j, "k"), inbox.Answer{})
		if settled || err == nil || errors.Is(err, inbox.ErrInProgress) {
			w.Errorf("SettleClaim returned %t, %v; want it refused", settled, err)
		}
		w.want(send(w.wrap(w.Here, w.answer(201)), post("k")), 201, replayed, "run 1")
	},

	"a release does not pass on to a later run": func(w *world) {
		h := w.wrap(w.Here, w.answer(502))
		send(h, post("k"))
		// A client that loses the answer to a release may send it again, after a repeat has run.
		resent := faulty(w.There, faults{Resolve: sync.OnceValue(func() error {
			w.wantRelease("k", true, "")
			w.want(send(h, post("k")), 502, fresh, "run 2")
			return nil
		})})
		if released, err := inbox.Release(w.Context(), resent, w.scope, "k"); released || err == nil {
			w.Errorf("Release returned %t, %v; want it refused", released, err)
		}
		w.want(send(h, post("k")), 502, replayed, "run 2")
		w.wantLedger(2, 2)
		w.wantRelease("k", true, "")
	},

	"an unknown key that is not kept says when it expires": func(w *world) {
		var j journal
		h := w.wrap(w.Here, w.answer(500), j.option())
		send(h, post("k"))
		expires := time.Now().Add(retention)
		if !strings.Contains(j.String(), expires.UTC().Format(time.RFC3339)+", when it expires and a repeat runs again") {
			w.Errorf("the log is %s", &j)
		}
		claim := w.lastClaim(&j, "k")
		keys, err := inbox.ListUnknown(w.Context(), w.There)
		at := slices.IndexFunc(keys, func(k inbox.UnknownKey) bool { return k.Claim == claim })
		if err != nil || at < 0 || keys[at].Key != "" || keys[at].Expires.Before(expires) || keys[at].Expires.After(expires.Add(lease)) {
			w.Errorf("ListUnknown returned %+v, %v; want the claim %s with no key", keys, err, claim)
		}
		time.Sleep(retention + lease)
		w.want(send(h, post("k")), 500, fresh, "run 2")
	},

	"a close never reruns abandoned work": func(w *world) {
		w.abandon("k")
		w.wantRecord(send(w.wrap(w.Here, w.answer(201), inbox.WithRerunAbandoned()), closing("k", 0)), "k", 500, keyrecord.Unknown)
		w.wantLedger(1, 1)
	},
}
