package sqlsaga

import (
	"context"
	"database/sql"

	"github.com/saferetry/saferetry/internal/sqlschema"
)

// defaultPlaces keeps a crowd of sagas within what a server allows of connections.
const defaultPlaces = 32

// queue lets a runner's statements reach the pool in order, since the pool itself
// serves its waiters at random. The result of a step goes ahead of all but one of
// the other statements, because it must be stored before its claim runs out.
type queue struct {
	places chan struct{} // one for each statement that has, or soon gets, a connection
	head   chan struct{} // held by the one statement without a result that waits for a place
}

func newQueue(db *sql.DB, dialect sqlschema.Dialect) queue {
	places := db.Stats().MaxOpenConnections
	if places == 0 || dialect == sqlschema.SQLite && places > defaultPlaces {
		places = defaultPlaces
	}
	return queue{places: make(chan struct{}, places), head: make(chan struct{}, 1)}
}

// enter waits for a place, which leave gives up.
func (q queue) enter(ctx context.Context, hasResult bool) error {
	if hasResult {
		q.places <- struct{}{}
		return nil
	}
	if err := take(ctx, q.head); err != nil {
		return err
	}
	defer func() { <-q.head }()
	return take(ctx, q.places)
}

func (q queue) leave() { <-q.places }

func take(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
