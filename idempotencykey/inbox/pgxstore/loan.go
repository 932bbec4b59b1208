package pgxstore

import (
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// loan is the work's right to use the transaction's connection. A goroutine may outlive the
// handler that started it, and must never reach the connection's next transaction.
type loan struct {
	conn  *pgx.Conn
	ended pgx.Tx // answers in place of conn once the transaction is over
	own   pgx.Tx // pgx's view of the same transaction, made only if the work needs it

	keptUndone atomic.Bool // inbox.Commit was called inside a savepoint that was then rolled back

	mu         sync.Mutex
	uses       int // calls that have not returned, and results that are still open
	recalled   bool
	rolledBack bool // by the work's call of Rollback
}

// idle is the status of a connection that is in no transaction.
const idle = 'I'

// enter reports whether the work may use the connection, until it calls leave. It may not
// once the transaction has ended in any way, since each statement would commit by itself.
func (l *loan) enter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recalled || l.rolledBack || l.uses == 0 && l.conn.PgConn().TxStatus() == idle {
		return false
	}
	l.uses++
	return true
}

func (l *loan) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.uses--
}

func (l *loan) noteRollback() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rolledBack = true
}

// recall ends the loan. If the connection is still in use, nobody else may touch it.
func (l *loan) recall() (inUse, rolledBack bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recalled = true
	return l.uses > 0, l.rolledBack
}

// use is a result's part in a loan.
type use struct{ loan *loan }

func (u *use) end() {
	if u.loan != nil {
		u.loan.leave()
		u.loan = nil
	}
}

// lentRows ends its use wherever pgx closes its own rows.
type lentRows struct {
	pgx.Rows
	use use
}

func (r *lentRows) Close() {
	defer r.use.end()
	r.Rows.Close()
}

func (r *lentRows) Next() bool {
	more := r.Rows.Next()
	if !more {
		r.use.end()
	}
	return more
}

func (r *lentRows) Scan(into ...any) error {
	defer r.endIfFailed()
	return r.Rows.Scan(into...)
}

func (r *lentRows) Values() ([]any, error) {
	defer r.endIfFailed()
	return r.Rows.Values()
}

func (r *lentRows) endIfFailed() {
	if r.Err() != nil {
		r.Close()
	}
}

type lentRow struct {
	row pgx.Row
	use use
}

func (r *lentRow) Scan(into ...any) error {
	defer r.use.end()
	return r.row.Scan(into...)
}

type lentBatch struct {
	pgx.BatchResults
	use use
}

func (b *lentBatch) Close() error {
	defer b.use.end()
	return b.BatchResults.Close()
}
