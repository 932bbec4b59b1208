// Package table holds the outbox's SQL. River's jobs only say when to look at a
// message; all that is known of one is in its row here.
//
// Where a statement finds its rows by id, it appends an empty string to the state.
// That keeps the planner from reading the index of all the messages in that state.
package table

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Table spells the statements for one outbox and one dialect.
type Table struct {
	postgres bool

	lock, unlock, attend, unattended string

	insert, byIdentity, requeue, next, write, writeOne, byID, list, counts string
	stretch, orphans, assign, stuck, rescue, purge                         string
}

// Row is one message. Its times are by this process's clock, and zero if they are not set.
type Row struct {
	ID       int64
	State    string
	Revision int   // counts up with each answer of a person
	Version  int64 // changes with each write
	Job      int64 // the job of River's that must move the message
	Ordering string
	Ref      string
	Key      string // "" until one is chosen

	// Ticket is the operation's newest. SendBy is set while the write may have been
	// applied, and otherwise the ticket gives only the key's age. Every attempt has
	// ended by SendBy.
	Ticket string
	SendBy time.Time
	// LandsBy is how long an attempt that got no answer may still take effect.
	LandsBy time.Time

	Tries  int
	Status int
	Reason string

	Enqueued, FirstTried, Due, Ended time.Time

	Unheard string // a result that the user's code has yet to accept
	Request []byte
}

const (
	columns = `m.id, m.state, m.revision, m.version, m.job, m.ordering, m.ref, m.write_key, m.ticket, m.tries, m.status, m.reason,
		m.unheard, m.request, m.send_by, m.enqueued_at, m.tried_at, m.due_at, m.ended_at, m.lands_by, {now}`

	// holdsOrder is true of the messages that later ones with their ordering key wait for.
	holdsOrder = `name = {name} AND ordering <> '' AND state IN ('waiting', 'in doubt')`
)

// firstOf selects the id of the message that is first in line for an ordering key.
func firstOf(ordering string) string {
	return `(SELECT id FROM saferetry_outbox WHERE ordering = ` + ordering + ` AND ` + holdsOrder + ` ORDER BY place LIMIT 1)`
}

// CheckName returns an error unless name can stand in a statement as it is, and
// end the name of a queue of River's.
func CheckName(name string) error {
	const maxBytes = 40
	if len(name) > maxBytes || !validName.MatchString(name) {
		return fmt.Errorf(`the Name is %.60q, want one such as "payments" that tells this outbox from any other on its database: `+
			"up to %d lower-case letters and digits, in words joined by _ or -", name, maxBytes)
	}
	return nil
}

var validName = regexp.MustCompile(`^[a-z0-9]+([_-][a-z0-9]+)*$`)

// New returns the messages of one outbox. Its name must have passed [CheckName].
func New(d sqlschema.Dialect, name string) *Table {
	t := &Table{postgres: d == sqlschema.PostgreSQL}
	words := strings.NewReplacer(
		"{now}", `CAST(unixepoch('subsec') * 1000 AS INTEGER)`,
		"{each $1}", `json_each($1)`,
		"{own where id =}", `saferetry_outbox own ON own.id =`, "{as own}", ``,
		"{m where id =}", `saferetry_outbox m ON m.id =`, "{as m}", ``,
		"{by end}", `INDEXED BY saferetry_outbox_ended`,
		"{place for $1}", `(SELECT coalesce(max(place), 0) + 1 FROM saferetry_outbox WHERE ordering = $1 AND `+holdsOrder+`)`,
		"{$2 ms ago}", `datetime('now', 'subsec', (-$2 / 1000.0) || ' seconds')`,
	)
	if t.postgres {
		words = strings.NewReplacer(
			"{now}", `CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)`,
			"{each $1}", `jsonb_array_elements(CAST(CAST($1 AS TEXT) AS JSONB))`,
			// A plain join would be made by a hash, for which each batch reads the whole table.
			"{own where id =}", `LATERAL (SELECT * FROM saferetry_outbox WHERE id =`, "{as own}", `LIMIT 1) own`,
			"{m where id =}", `LATERAL (SELECT * FROM saferetry_outbox WHERE id =`, "{as m}", `LIMIT 1) m`,
			"{by end}", ``,
			"{place for $1}", `nextval('saferetry_outbox_place')`,
			"{$2 ms ago}", `now() - CAST($2 AS BIGINT) * interval '1 millisecond'`,
		)
	}
	for into, query := range map[*string]string{
		&t.insert: insertQuery, &t.byIdentity: byIdentityQuery, &t.requeue: requeueQuery,
		&t.lock: lockQuery, &t.unlock: unlockQuery, &t.attend: attendQuery, &t.unattended: unattendedQuery,
		&t.next: nextQuery, &t.write: writeQuery, &t.writeOne: writeOneQuery,
		&t.byID: byIDQuery, &t.list: listQuery, &t.counts: countsQuery,
		&t.stretch: stretchQuery, &t.orphans: orphansQuery, &t.assign: assignQuery, &t.stuck: stuckQuery, &t.rescue: rescueQuery, &t.purge: purgeQuery,
	} {
		*into = d.Bind(strings.ReplaceAll(words.Replace(query), "{name}", "'"+name+"'"))
	}
	if t.postgres {
		t.writeOne += ", " + limitIdleTime(len(changeFields)+1)
	}
	return t
}

// scanRow reads the columns, after those that first takes. It errs towards later times.
func scanRow(scan Scan, first ...any) (*Row, error) {
	var (
		r     Row
		times [6]int64
		now   int64
	)
	err := scan(append(first, &r.ID, &r.State, &r.Revision, &r.Version, &r.Job, &r.Ordering, &r.Ref, &r.Key, &r.Ticket, &r.Tries, &r.Status, &r.Reason,
		&r.Unheard, &r.Request, &times[0], &times[1], &times[2], &times[3], &times[4], &times[5], &now)...)
	here := time.Now()
	for i, into := range [...]*time.Time{&r.SendBy, &r.Enqueued, &r.FirstTried, &r.Due, &r.Ended, &r.LandsBy} {
		if times[i] != 0 {
			*into = here.Add(time.Duration(times[i]-now) * time.Millisecond)
		}
	}
	return &r, err
}

func (q Querier) rows(ctx context.Context, query string, args ...any) (all []*Row, err error) {
	err = q(ctx, query, args, func(scan Scan) error {
		r, err := scanRow(scan)
		all = append(all, r)
		return err
	})
	return all, err
}

// row returns nil if the query finds none.
func (q Querier) row(ctx context.Context, query string, args ...any) (*Row, error) {
	all, err := q.rows(ctx, query, args...)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	return all[0], nil
}
