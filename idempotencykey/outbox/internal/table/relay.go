package table

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"
)

// A job moves its own message once that is first in line. After that, it goes on to
// the next in line, unless some job has begun on that one. A job whose message is not
// first has nothing to do, because the job before it will get there. Each side looks
// only after its own commit, so at least one of them sees that it is next.
//
// The second column says how much longer a request of an earlier message in the line
// may be on its way.
var nextQuery = `SELECT w.job, CASE WHEN m.ordering = '' THEN 0 ELSE coalesce((SELECT max(lands_by) FROM saferetry_outbox
		WHERE name = {name} AND ordering = m.ordering AND lands_by > 0 AND id <> m.id) - {now}, 0) END, ` + columns + `
	FROM (SELECT CAST(value->>'job' AS BIGINT) AS job FROM {each $1} AS e) w
	CROSS JOIN {own where id =} (SELECT id FROM saferetry_outbox WHERE job = w.job LIMIT 1) {as own}
	CROSS JOIN {m where id =} CASE WHEN own.ordering = '' THEN own.id ELSE ` + firstOf("own.ordering") + ` END {as m}
	WHERE own.name || '' = {name} AND m.state || '' = 'waiting' AND (m.job = w.job OR own.state <> 'waiting' AND m.tries = 0)`

// Next returns, for each job, the message that it should move next, or nil. That
// message is not due while an earlier one of its ordering key could overtake it.
func (t *Table) Next(ctx context.Context, q Querier, jobs []int64) ([]*Row, error) {
	type input struct {
		Job int64 `json:"job"`
	}
	inputs := make([]input, len(jobs))
	for i, job := range jobs {
		inputs[i].Job = job
	}
	text, err := json.Marshal(inputs)
	if err != nil {
		return nil, err
	}
	found := make(map[int64]*Row, len(jobs))
	err = q(ctx, t.next, []any{string(text)}, func(scan Scan) error {
		var job, held int64
		r, err := scanRow(scan, &job, &held)
		if until := time.Now().Add(time.Duration(held) * time.Millisecond); held > 0 && until.After(r.Due) {
			r.Due = until
		}
		found[job] = r
		return err
	})
	rows := make([]*Row, len(jobs))
	for i, job := range jobs {
		if r := found[job]; r != nil {
			rows[i] = new(*r) // a job that was rescued too early may be here twice
		}
	}
	return rows, err
}

// Writer makes the changes of one holder to one message, each by compare-and-swap.
// A change holds if the row is as the holder read it, or as the holder last left it.
// The holder need not know which, since a write that failed may still have committed.
type Writer struct {
	state       string
	read        int64
	first, last int64 // the versions that this holder has written
}

// NewWriter returns the writer for a row that has just been read.
func NewWriter(r *Row) Writer {
	first := newVersion()
	return Writer{state: r.State, read: r.Version, first: first, last: first}
}

// newVersion leaves room to count upwards.
func newVersion() int64 { return rand.Int64N(1<<62) + 1 }

// Change is a row's new content. Its times are in milliseconds from now.
type Change struct {
	ID      int64  `json:"id"`
	From    string `json:"from"`
	Read    int64  `json:"read"`
	First   int64  `json:"first"`
	Version int64  `json:"version"`

	State    string `json:"state"`
	Revision int    `json:"revision"`
	Job      int64  `json:"job"`
	Key      string `json:"key"`
	Ticket   string `json:"ticket"`
	SendBy   *int64 `json:"sendBy,omitzero"`
	LandsBy  *int64 `json:"landsBy,omitzero"`
	Tries    int    `json:"tries"`
	Status   int    `json:"status"`
	Reason   string `json:"reason"`
	Due      *int64 `json:"due,omitzero"`
	Unheard  string `json:"unheard"`
}

// Change returns the change that stores r. It must be written at once, as a delay
// makes its times later.
func (w *Writer) Change(r *Row) Change {
	w.last++
	return Change{
		ID: r.ID, From: w.state, Read: w.read, First: w.first, Version: w.last,
		State: r.State, Revision: r.Revision, Job: r.Job, Key: r.Key, Ticket: r.Ticket, SendBy: fromNow(r.SendBy), LandsBy: fromNow(r.LandsBy),
		Tries: r.Tries, Status: r.Status, Reason: r.Reason, Due: fromNow(r.Due), Unheard: r.Unheard,
	}
}

// fromNow rounds up, by enough to cover the rounding of the database's clock.
func fromNow(at time.Time) *int64 {
	if at.IsZero() {
		return nil
	}
	return new(time.Until(at).Milliseconds() + 2)
}

// The limit tells PostgreSQL how few the changes are. It would expect a hundred, and read
// a small table whole.
const writeQuery = `UPDATE saferetry_outbox AS m SET
		version = CAST(w.c->>'version' AS BIGINT), state = w.c->>'state', job = CAST(w.c->>'job' AS BIGINT),
		write_key = w.c->>'key', ticket = w.c->>'ticket', unheard = w.c->>'unheard', reason = w.c->>'reason',
		tries = CAST(w.c->>'tries' AS INTEGER), status = CAST(w.c->>'status' AS INTEGER),
		send_by = coalesce({now} + CAST(w.c->>'sendBy' AS BIGINT), 0), due_at = coalesce({now} + CAST(w.c->>'due' AS BIGINT), 0),
		lands_by = coalesce({now} + CAST(w.c->>'landsBy' AS BIGINT), 0), revision = CAST(w.c->>'revision' AS INTEGER),
		tried_at = CASE WHEN m.tried_at = 0 THEN {now} ELSE m.tried_at END,
		ended_at = CASE WHEN w.c->>'state' = 'waiting' THEN 0 ELSE {now} END
	FROM (SELECT value AS c FROM {each $1} AS e LIMIT $2) AS w
	WHERE m.id = CAST(w.c->>'id' AS BIGINT) AND m.state || '' = w.c->>'from' AND (m.version = CAST(w.c->>'read' AS BIGINT)
		OR m.version BETWEEN CAST(w.c->>'first' AS BIGINT) AND CAST(w.c->>'version' AS BIGINT))
	RETURNING version`

// Write makes the changes in one statement, and says of each whether it held.
func (t *Table) Write(ctx context.Context, q Querier, changes ...Change) ([]bool, error) {
	text, err := json.Marshal(changes)
	if err != nil {
		return nil, err
	}
	written := make(map[int64]bool, len(changes))
	err = q(ctx, t.write, []any{string(text), len(changes)}, func(scan Scan) error {
		var version int64
		err := scan(&version)
		written[version] = true
		return err
	})
	held := make([]bool, len(changes))
	for i, c := range changes {
		held[i] = written[c.Version]
	}
	return held, err
}

// LimitIdleTime has the server end the transaction if its process stands still for
// that long, so that a frozen relay cannot keep its locks. SQLite has no such means.
func (t *Table) LimitIdleTime(ctx context.Context, tx Querier, limit time.Duration) error {
	if !t.postgres {
		return nil
	}
	_, err := tx.count(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, true)`, fmt.Sprint(limit.Milliseconds()))
	return err
}
