package sqlsaga

import (
	"context"
	"errors"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

// firstPatience is how long a run's first write waits for a busy database.
const firstPatience = 250 * time.Millisecond

var errNotStored = errors.New("the database did not store it in time; a step that holds a transaction may be in its way")

// checkpoints replaces the claim of one run, each time that its ticket changes.
//
// The step itself may hold the pool's last connection, or SQLite's write lock, so
// no wait here is open-ended. Each claim is stored in the background, in order.
type checkpoints[T any] struct {
	drive *drive[T]
	last  chan struct{} // closed once every claim so far has been stored, or has failed
}

// save returns nil if the run may go on. The first write may leave while its claim
// still waits for a busy database: until then the row says that the key store is
// not known, which is true. A later one may not, as the row would name a wrong one.
func (c *checkpoints[T]) save(ctx context.Context, claim saga.State) error {
	before, done := c.last, make(chan struct{})
	c.last = done
	var err error
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		err = c.drive.replaceClaim(ctx, claim)
	}()

	patience := time.Until(claim.Due()) / 4
	var goOn <-chan time.Time
	if before == nil {
		goOn = time.After(min(firstPatience, patience/2))
	}
	for giveUp := time.After(patience); ; {
		select {
		case <-done:
			return err
		case <-goOn:
			if !c.drive.failing.Load() {
				return nil
			}
		case <-giveUp:
			return errNotStored
		}
	}
}

// wait returns once the drive is no longer in use by a save.
func (c *checkpoints[T]) wait() {
	if c.last != nil {
		<-c.last
	}
}

func (d *drive[T]) replaceClaim(ctx context.Context, claim saga.State) error {
	d.state, d.unsaved = d.withCancel(claim), true
	for {
		if won, err := d.save(ctx, d.asItIs); won || err != nil {
			return err
		}
	}
}
