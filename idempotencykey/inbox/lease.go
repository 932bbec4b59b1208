package inbox

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/saferetry/saferetry/internal/inboxstore"
)

// keepLease renews the claim until stop is called, three times a lease so that
// one failure does no harm. The context ends if the claim is lost.
func (r *run) keepLease(parent context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	every := r.keeper.lease / 3
	stopped := make(chan struct{})

	// Most work ends before the first renewal, and so needs no goroutine.
	first := time.AfterFunc(every, func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			r.renew(parent, cancel)
			select {
			case <-ticker.C:
			case stopped <- struct{}{}:
				return
			}
		}
	})
	return ctx, func() {
		if !first.Stop() {
			<-stopped
		}
		cancel(nil)
	}
}

// renew ignores the end of ctx, because the work may ignore it too.
func (r *run) renew(ctx context.Context, lose context.CancelCauseFunc) {
	err := r.claim.Renew(context.WithoutCancel(ctx))
	if errors.Is(err, inboxstore.ErrLost) {
		lose(err)
	} else if err != nil {
		r.keeper.log(ctx, slog.LevelWarn, "inbox: the lease could not be renewed", r.key, err)
	}
}
