package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

const ledgerSchema = `CREATE TABLE ledger (id INTEGER PRIMARY KEY, key TEXT, action TEXT, order_id TEXT);`

// action is one POST. Its statement is given the order's fields by name, and if
// it touches no row the request is rejected.
type action struct{ statement, rejection string }

type design struct {
	schema  string
	actions map[string]action
}

var designs = map[string]design{
	"payment": {actions: map[string]action{
		"charge": {statement: `SELECT 1`},
		"refund": {`SELECT 1 FROM ledger WHERE id = :charge AND order_id = :id`, "no such charge"},
	}},
	"inventory": {
		schema: `CREATE TABLE stock (item TEXT, count INTEGER); INSERT INTO stock VALUES ('kettle', 5), ('piano', 0);`,
		actions: map[string]action{
			"reserve": {`UPDATE stock SET count = count - 1 WHERE item = :item AND count > 0 RETURNING 1`, "sold out"},
			"release": {`UPDATE stock SET count = count + 1 WHERE item = :item RETURNING 1`, "no such item"},
		},
	},
	"shipping": {actions: map[string]action{
		"ship": {`SELECT 1 WHERE :address GLOB '[0-9]* *'`, "no such address"},
	}},
}

// entry is one row of a service's ledger.
type entry struct {
	ID     int64  `json:"id"`
	Action string `json:"action"`
}

// service is payment, inventory or shipping.
type service struct {
	*httptest.Server
	name string
	db   *sql.DB
	out  timeline
}

// startService puts front, which stands for the network, before the inbox.
func startService(ctx context.Context, dir, name string, out timeline, front func(http.Handler) http.Handler) (*service, error) {
	db, box, err := openInbox(ctx, dir, name, ledgerSchema+designs[name].schema)
	if err != nil {
		return nil, err
	}
	s := &service{name: name, db: db, out: out}
	mux := http.NewServeMux()
	for path, a := range designs[name].actions {
		mux.Handle("POST /"+path, box.Wrap(s.handler(path, a)))
	}
	mux.HandleFunc("GET /entries/{key}", func(w http.ResponseWriter, r *http.Request) {
		entries, err := s.entries(r.Context(), r.PathValue("key"))
		reply(w, entries, err)
	})
	s.Server = httptest.NewServer(front(mux))
	return s, nil
}

func (s *service) handler(name string, a action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		o, ok := decode[order](w, r)
		if !ok {
			return
		}
		// What is written in tx commits with the record of the key, or not at all.
		ctx, tx := r.Context(), sqlstore.Tx(r.Context())
		err := tx.QueryRowContext(ctx, a.statement,
			sql.Named("id", o.ID), sql.Named("item", o.Item), sql.Named("address", o.Address), sql.Named("charge", o.Charge),
		).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			s.out.say(s.name, name+" rejected: "+a.rejection)
			http.Error(w, a.rejection, http.StatusUnprocessableEntity)
			return
		}
		e := entry{Action: name}
		if err == nil {
			err = tx.QueryRowContext(ctx, `INSERT INTO ledger (key, action, order_id) VALUES (?, ?, ?) RETURNING id`,
				r.Header.Get("Idempotency-Key"), name, o.ID).Scan(&e.ID)
		}
		if err == nil {
			s.out.say(s.name, name+" applied")
		}
		reply(w, e, err)
	}
}

// entries returns those of one key, or with "" the whole ledger.
func (s *service) entries(ctx context.Context, key string) (all []entry, err error) {
	rows, err := s.db.QueryContext(ctx, `SELECT id, action FROM ledger WHERE ? IN ('', key) ORDER BY id`, key)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var e entry
		if err := rows.Scan(&e.ID, &e.Action); err != nil {
			return nil, err
		}
		all = append(all, e)
	}
	return all, rows.Err()
}

func (s *service) close() {
	s.Close()
	s.db.Close()
}
