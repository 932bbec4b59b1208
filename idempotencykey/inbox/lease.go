package inbox

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// lease renews a run's claim three times a term, so that one failure does no
// harm. Most work ends before the first renewal, and so needs no goroutine.
type lease struct {
	first   *time.Timer
	stopped chan struct{}
}

// keepLease calls lose if the claim turns out to be gone. ctx must never end.
func (r *run) keepLease(ctx context.Context, lose context.CancelFunc) lease {
	every := r.keeper.lease / 3
	stopped := make(chan struct{})
	return lease{stopped: stopped, first: time.AfterFunc(every, func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			if err := r.claim.Renew(ctx); err != nil {
				r.keeper.log(ctx, slog.LevelWarn, "inbox: the lease could not be renewed", r.key, err)
				if errors.Is(err, driver.ErrLost) {
					lose()
					ticker.Stop()
				}
			}
			select {
			case <-ticker.C:
			case stopped <- struct{}{}:
				return
			}
		}
	})}
}

// stop returns once no renewal is under way.
func (l lease) stop() {
	if !l.first.Stop() {
		<-l.stopped
	}
}
