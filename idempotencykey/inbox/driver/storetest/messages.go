package storetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

var errBroken = errors.New("broken")

// deliver hands a consumer a message whose function makes the write, and then
// returns what then does.
func (w *world) deliver(ctx context.Context, store inbox.Store, id string, then func() error) (bool, error) {
	consumer, err := inbox.NewConsumer(store, quiet)
	if err != nil {
		return false, err
	}
	return consumer.Do(ctx, w.scope, id, func(ctx context.Context) error {
		w.apply(ctx)
		return ask(then)
	})
}

func (w *world) wantDelivery(store inbox.Store, id string, then func() error, want bool, wantErr error) {
	w.Helper()
	if got, err := w.deliver(w.Context(), store, id, then); got != want || !errors.Is(err, wantErr) {
		w.Errorf("Do returned %t, %v; want %t, %v", got, err, want, wantErr)
	}
}

// wantRedelivery checks what follows a delivery that failed after its write.
func (w *world) wantRedelivery(id string) {
	w.Helper()
	if !w.transactional {
		w.wantDelivery(w.There, id, nil, false, inbox.ErrUnknown)
		w.wantLedger(1, 1)
		w.wantRelease(id, true, "")
	}
	w.wantDelivery(w.There, id, nil, true, nil)
	w.wantLedger(2, 1)
}

var messageTests = map[string]func(*world){
	"a message is applied once": func(w *world) {
		const id = "\x00é\xff"
		w.wantDelivery(w.Here, id, func() error {
			w.wantDelivery(w.Here, id, nil, false, inbox.ErrInProgress)
			return nil
		}, true, nil)
		w.wantDelivery(w.There, id, nil, false, nil)
		w.scope += " for another reader"
		w.wantDelivery(w.There, id, nil, true, nil)
		w.wantLedger(2, 2)
	},

	"deliveries that arrive together apply once": func(w *world) {
		var (
			wg      sync.WaitGroup
			applied atomic.Int64
		)
		for _, store := range []inbox.Store{w.Here, w.There, w.Here, w.There, w.Here} {
			wg.Go(func() {
				ran, err := w.deliver(w.Context(), store, "m", nil)
				if ran {
					applied.Add(1)
				} else if err != nil && !errors.Is(err, inbox.ErrInProgress) {
					w.Error(err)
				}
			})
		}
		wg.Wait()
		if n := applied.Load(); n != 1 {
			w.Errorf("%d deliveries say that they applied it, want 1", n)
		}
		w.wantLedger(1, 1)
	},

	"a failed message runs again only if it was rolled back": func(w *world) {
		w.wantDelivery(w.Here, "m", func() error { return errBroken }, false, errBroken)
		w.wantRedelivery("m")
	},

	"a message that panics is not left in progress": func(w *world) {
		w.wantPanic(func() { _, _ = w.deliver(w.Context(), w.Here, "m", func() error { panic("boom") }) })
		w.wantRedelivery("m")
	},

	"a message whose record is lost is never applied twice": func(w *world) {
		if ran, err := w.deliver(w.Context(), faulty(w.Here, faults{End: outage}), "m", nil); ran == w.transactional || ran != (err == nil) {
			w.Errorf("Do returned %t, %v", ran, err)
		}
		time.Sleep(lease)
		w.wantRedelivery("m")
	},

	"a message that was not applied runs again": func(w *world) {
		w.wantDelivery(w.Here, "m", func() error { return fmt.Errorf("%w: %w", inbox.ErrNotApplied, errBroken) }, false, errBroken)
		w.wantDelivery(w.There, "m", nil, true, nil)
		w.wantLedger(2, 1)
	},

	"a message is recorded though its consumer is shutting down": func(w *world) {
		ctx, cancel := context.WithCancel(w.Context())
		if ran, err := w.deliver(ctx, w.Here, "m", func() error { cancel(); return nil }); !ran || err != nil {
			w.Errorf("Do returned %t, %v; want true", ran, err)
		}
		if ran, err := w.deliver(ctx, w.Here, "next", nil); ran || !errors.Is(err, context.Canceled) {
			w.Errorf("after the shutdown Do returned %t, %v", ran, err)
		}
		w.wantDelivery(w.There, "m", nil, false, nil)
		w.wantLedger(1, 1)
	},

	"a request's record does not pass for a message's": func(w *world) {
		send(w.wrap(w.Here, w.answer(400)), post("m"))
		w.wantDelivery(w.Here, "m", nil, false, idempotencykey.ErrInvalid)
	},

	"a message with a bad id or scope can be told from one worth another delivery": func(w *world) {
		w.wantDelivery(w.Here, "", nil, false, idempotencykey.ErrInvalid)
		w.wantDelivery(w.Here, strings.Repeat("m", 1025), nil, false, idempotencykey.ErrInvalid)
		if _, err := w.deliver(w.Context(), faulty(w.Here, faults{Claim: outage}), "m", nil); err == nil || errors.Is(err, idempotencykey.ErrInvalid) {
			w.Errorf("with the store down Do returned %v", err)
		}
		w.scope = ""
		w.wantDelivery(w.Here, "m", nil, false, idempotencykey.ErrInvalid)
		w.wantLedger(0, 0)
	},
}
