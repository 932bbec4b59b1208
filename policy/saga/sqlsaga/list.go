package sqlsaga

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

const haltedPage = 100

// Get reports on a saga without running it. Its error is only ever about the
// look-up. An operation that is running now shows as Unknown.
func (r *Runner[T]) Get(ctx context.Context, id string) (saga.Report[T], error) {
	stored, err := r.table.loadInTurn(ctx, id)
	if err != nil {
		return saga.Report[T]{}, r.errorAbout(id, err)
	}
	return r.report(stored)
}

// Running lists the sagas that are running or compensating, in order of id. The
// loop may cancel them as it goes. Its errors are those of [Runner.Halted].
func (r *Runner[T]) Running(ctx context.Context) iter.Seq2[saga.Report[T], error] {
	return func(yield func(saga.Report[T], error) bool) {
		ids, err := query(ctx, r.table, scanID, selectActive, r.table.saga)
		slices.Sort(ids)
		for i := 0; i < len(ids) && err == nil; i++ {
			var stored row
			if stored, err = r.table.load(ctx, ids[i]); errors.Is(err, ErrNotFound) {
				err = nil
			} else if err == nil && stored.status.Active() && !yield(r.report(stored)) {
				return
			}
		}
		if err != nil {
			yield(saga.Report[T]{}, fmt.Errorf("sqlsaga: listing running sagas: %w", err))
		}
	}
}

// Halted lists the sagas that wait for a person, in order of id. The loop may
// resolve them as it goes. A state from a later release gives an error that
// matches [saga.ErrNewer], and the list goes on; any other error ends it.
func (r *Runner[T]) Halted(ctx context.Context) iter.Seq2[saga.Report[T], error] {
	return func(yield func(saga.Report[T], error) bool) {
		for after := ""; ; {
			page, err := query(ctx, r.table, scanRow, selectHalted, r.table.saga, after, haltedPage)
			if err != nil {
				yield(saga.Report[T]{}, fmt.Errorf("sqlsaga: listing halted sagas: %w", err))
				return
			}
			for _, stored := range page {
				if after = stored.id; !yield(r.report(stored)) {
					return
				}
			}
			if len(page) < haltedPage {
				return
			}
		}
	}
}

// Count tallies the unfinished sagas, without reading their states.
func (r *Runner[T]) Count(ctx context.Context) (saga.Counts, error) {
	counts, err := query(ctx, r.table, func(rows *sql.Rows) (c saga.Counts, err error) {
		var earliest sql.NullInt64
		if err = rows.Scan(&c.Active, &earliest, &c.Halted); earliest.Valid {
			c.Overdue = max(time.Since(time.UnixMilli(earliest.Int64)), 0)
		}
		c.Saga = r.table.saga
		return c, err
	}, selectCounts, r.table.saga)
	if err != nil {
		return saga.Counts{}, fmt.Errorf("sqlsaga: counting sagas: %w", err)
	}
	return counts[0], nil
}

func (r *Runner[T]) report(stored row) (saga.Report[T], error) {
	state, err := r.parse(stored)
	if corrupt, ok := errors.AsType[*corruptError](err); ok {
		return r.corruptReport(stored.id, corrupt), nil
	}
	if err != nil {
		return saga.Report[T]{Saga: r.table.saga, ID: stored.id}, r.errorAbout(stored.id, err)
	}
	return r.saga.Report(state), nil
}
