package table

import (
	"context"
	"encoding/json"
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
