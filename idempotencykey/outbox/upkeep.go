package outbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
)

const (
	// Of so many looks for a dead relay's jobs, one also does the work that reads more rows.
	looksPerSweep = 6

	// A sweep checks the jobs of so many waiting messages, so a backlog does not slow it.
	checkedAtOnce = 5000
	orphansAtOnce = 50
	purgedAtOnce  = 1000

	warnAgainAfter = 10 * time.Minute
)

// keepUp does the upkeep until ctx ends, or until it is no longer right to say that
// River's tables are shared. Every relay does it, so that none depends on a leader.
func (r *relay[Tx]) keepUp(ctx context.Context, shared bool) {
	for look := 1; sleep(ctx, r.lookEvery()); look++ {
		now, err := r.keepUpOnce(ctx, look%looksPerSweep == 0)
		if err != nil && ctx.Err() == nil {
			r.warn("outbox: the upkeep failed", err)
		} else if err == nil && now != shared {
			return
		}
	}
}

func (r *relay[Tx]) lookEvery() time.Duration {
	return min(max(r.config.Timeout/4, 50*time.Millisecond), 5*time.Second)
}

func (r *relay[Tx]) keepUpOnce(ctx context.Context, sweep bool) (shared bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.patience())
	defer cancel()
	// To rescue a job whose worker lives is harmless, since a message is claimed in its row.
	err = r.table.Rescue(ctx, r.pool, r.queue(), r.longestRun()+r.config.Timeout)
	if sweep {
		err = errors.Join(err, r.attend(ctx), r.replaceLostJobs(ctx), r.purge(ctx), r.warnOfUnattended(ctx))
	}
	shared, listErr := r.sharesRiver(ctx)
	return shared, errors.Join(err, listErr)
}

// attend tells other outboxes that this one has a relay, until three sweeps are missed.
func (r *relay[Tx]) attend(ctx context.Context) error {
	return r.table.Attend(ctx, r.pool, 3*looksPerSweep*r.lookEvery())
}

var errUnattended = errors.New("if that outbox was renamed, run a relay under its old name until it is empty")

// warnOfUnattended names each other outbox that has unfinished messages and no relay.
func (r *relay[Tx]) warnOfUnattended(ctx context.Context) error {
	if time.Since(r.warnedOfOthers) < warnAgainAfter {
		return nil
	}
	counts, err := r.table.Unattended(ctx, r.pool)
	if err != nil {
		return err
	}
	for name, n := range counts {
		r.warnedOfOthers = time.Now()
		r.warn("outbox: another outbox has unfinished messages, and no relay", errUnattended, slog.String("other", name), slog.Int("messages", n))
	}
	return nil
}

// replaceLostJobs gives a new job to each message whose job was cancelled or deleted.
func (r *relay[Tx]) replaceLostJobs(ctx context.Context) error {
	after := r.checkedUpTo
	last, final, err := r.table.Stretch(ctx, r.pool, after, checkedAtOnce)
	if err != nil {
		return err
	}
	if r.checkedUpTo = last; final {
		r.checkedUpTo = 0
	}
	for waited := false; ; {
		orphans, err := r.table.Orphans(ctx, r.pool, r.queue(), after, last, orphansAtOnce)
		if err != nil {
			return err
		}
		// One that is next in line may be about to be moved by the job before it.
		if !waited && slices.ContainsFunc(orphans, func(row *table.Row) bool { return row.Ordering != "" && row.Tries == 0 }) {
			waited = sleep(ctx, r.lookEvery())
		}
		for _, row := range orphans {
			err := r.inTransaction(ctx, func(ctx context.Context, tx Tx) error { return r.replaceJob(ctx, tx, row) })
			if err != nil && !errors.Is(err, errTaken) {
				return err
			}
			after = row.ID
		}
		if len(orphans) < orphansAtOnce {
			return nil
		}
	}
}

func (r *relay[Tx]) replaceJob(ctx context.Context, tx Tx, row *table.Row) error {
	request, _ := decodeRequest(row.Request) // the job's try reports an error
	if err := r.newJob(ctx, tx, row, request); err != nil {
		return err
	}
	assigned, err := r.table.Assign(ctx, r.in(tx), row)
	if err == nil && !assigned {
		return errTaken // which rolls the new job back
	}
	return err
}

// purge stops well before its context ends. The next sweep goes on with what is left.
func (r *relay[Tx]) purge(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < r.patience()/10; {
		if n, err := r.table.Purge(ctx, r.pool, r.config.Keep, purgedAtOnce); err != nil || n < purgedAtOnce {
			return err
		}
	}
	return nil
}
