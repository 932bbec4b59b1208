package inbox_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// journal holds the events that have not been checked yet.
type journal []inbox.Event

func (j *journal) option() inbox.Option {
	return inbox.WithObserver(func(_ context.Context, e inbox.Event) { *j = append(*j, e) })
}

func (j *journal) want(t *testing.T, kinds ...inbox.EventKind) {
	t.Helper()
	if !slices.EqualFunc(*j, kinds, func(e inbox.Event, kind inbox.EventKind) bool { return e.Kind == kind }) {
		t.Errorf("the events are %+v, want %v", *j, kinds)
	}
	*j = nil
}

func TestEachRequestHasOneEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events, second journal
		var h http.Handler
		h = wrap(t, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			status, err := strconv.Atoi(r.Header.Get("Idempotency-Key"))
			if err != nil {
				send(h, post("nested", ""))
				panic("boom")
			}
			w.WriteHeader(status)
		}, events.option(), second.option())

		for key, want := range map[string][]inbox.EventKind{
			"201": {inbox.EventApplied, inbox.EventReplayed},
			"402": {inbox.EventRejected, inbox.EventReplayed},
			"429": {inbox.EventNotApplied, inbox.EventNotApplied},
			"500": {inbox.EventUnknown, inbox.EventUnknown},
			"é":   {inbox.EventInvalid, inbox.EventInvalid},
		} {
			send(h, post(key, ""))
			if e := events[0]; key == "é" && e != (inbox.Event{Kind: e.Kind}) || key != "é" && (e.Key != key || !e.Ran || e.Duration != time.Second) {
				t.Errorf("the event is %+v", e)
			}
			send(h, post(key, ""))
			events.want(t, want...)
		}
		send(h, post("201", "another body"))
		send(h, closeOf(post("late", ""), "1"))
		send(h, post("late", ""))
		send(h, request("PUT", "200"))
		func() {
			defer func() { _ = recover() }()
			send(h, post("nested", ""))
		}()
		events.want(t, inbox.EventKeyReused, inbox.EventClosed, inbox.EventClosed, inbox.EventInProgress, inbox.EventUnknown)
		if len(second) != 15 {
			t.Errorf("the second observer saw %d events, want 15", len(second))
		}

		send(wrapOn(t, downStore{}, created, events.option()), post("k", ""))
		if events[0].Err == nil {
			t.Error("the event lacks the store's error")
		}
		events.want(t, inbox.EventStoreFailed)
	})
}

func TestEachMessageHasOneEvent(t *testing.T) {
	var events journal
	consumer, err := inbox.NewConsumer(inbox.NewMemoryStore(), events.option(), inbox.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range []struct {
		id     string
		result error
	}{{"a", inbox.ErrNotApplied}, {"a", nil}, {"a", nil}, {"b", errors.New("no answer")}, {"b", nil}, {"", nil}} {
		_, _ = consumer.Do(t.Context(), "mail", m.id, func(context.Context) error { return m.result })
	}
	events.want(t, inbox.EventNotApplied, inbox.EventApplied, inbox.EventReplayed, inbox.EventUnknown, inbox.EventUnknown, inbox.EventInvalid)
}
