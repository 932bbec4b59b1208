package table

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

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

// changeQuery makes a change, whose fields are named after an @.
const changeQuery = `UPDATE saferetry_outbox AS m SET
		version = CAST(@version AS BIGINT), state = @state, job = CAST(@job AS BIGINT),
		write_key = @key, ticket = @ticket, unheard = @unheard, reason = @reason,
		tries = CAST(@tries AS INTEGER), status = CAST(@status AS INTEGER),
		send_by = coalesce({now} + CAST(@sendBy AS BIGINT), 0), due_at = coalesce({now} + CAST(@due AS BIGINT), 0),
		lands_by = coalesce({now} + CAST(@landsBy AS BIGINT), 0), revision = CAST(@revision AS INTEGER),
		tried_at = CASE WHEN m.tried_at = 0 THEN {now} ELSE m.tried_at END,
		ended_at = CASE WHEN @state = 'waiting' THEN 0 ELSE {now} END
	{source}
	WHERE m.id = CAST(@id AS BIGINT) AND m.state || '' = @from AND (m.version = CAST(@read AS BIGINT)
		OR m.version BETWEEN CAST(@first AS BIGINT) AND CAST(@version AS BIGINT))
	RETURNING version`

// changeFields names the values of [Change.args].
var changeFields = strings.Fields("id from read first version state revision job key ticket sendBy landsBy tries status reason due unheard")

func (c *Change) args() []any {
	return []any{c.ID, c.From, c.Read, c.First, c.Version, c.State, c.Revision, c.Job, c.Key, c.Ticket, c.SendBy, c.LandsBy, c.Tries, c.Status, c.Reason, c.Due, c.Unheard}
}

func spellChange(source string, field func(name string, number int) string) string {
	words := []string{"{source}", source}
	for i, name := range changeFields {
		words = append(words, "@"+name, field(name, i+1))
	}
	return strings.NewReplacer(words...).Replace(changeQuery)
}

var (
	// The limit tells PostgreSQL how few the changes are. It would expect a hundred, and read
	// a small table whole.
	writeQuery = spellChange(`FROM (SELECT value AS c FROM {each $1} AS e LIMIT $2) AS w`,
		func(name string, _ int) string { return "w.c->>'" + name + "'" })
	// PostgreSQL plans writeQuery anew each time, which costs more than one change does.
	writeOneQuery = spellChange("", func(_ string, number int) string { return fmt.Sprint("$", number) })
)

// Write makes the changes in one statement, and says of each whether it held.
func (t *Table) Write(ctx context.Context, q Querier, changes []Change) ([]bool, error) {
	if len(changes) == 1 {
		held, err := t.WriteOne(ctx, q, changes[0], 0)
		return []bool{held}, err
	}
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

// WriteOne makes one change, and reports whether it held. If it did, it has also done
// the work of [Table.LimitIdleTime]. An idleLimit of 0 is none.
func (t *Table) WriteOne(ctx context.Context, tx Querier, c Change, idleLimit time.Duration) (bool, error) {
	args := c.args()
	if t.postgres {
		args = append(args, fmt.Sprint(idleLimit.Milliseconds()))
	}
	n, err := tx.count(ctx, t.writeOne, args...)
	return n > 0, err
}

func limitIdleTime(argument int) string {
	return fmt.Sprintf(`set_config('idle_in_transaction_session_timeout', $%d, true)`, argument)
}

// LimitIdleTime has the server end the transaction if its process stands still for
// that long, so that a frozen relay cannot keep its locks. SQLite has no such means.
func (t *Table) LimitIdleTime(ctx context.Context, tx Querier, limit time.Duration) error {
	if !t.postgres {
		return nil
	}
	_, err := tx.count(ctx, `SELECT `+limitIdleTime(1), fmt.Sprint(limit.Milliseconds()))
	return err
}
