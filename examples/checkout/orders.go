package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/sqlsaga"
)

// ordersVariable holds ordersSettings, and makes the program the order service.
const ordersVariable = "CHECKOUT_ORDERS"

type ordersSettings struct {
	Dir string
	To  downstreams
}

// orders takes an order in one transaction, and then runs its saga.
type orders struct {
	db     *sql.DB
	runner *sqlsaga.Runner[order]
	out    timeline
}

// status is what a customer, or a person on call, is told of an order.
type status struct {
	Status saga.Status
	Halt   *saga.Halt
	Story  string
}

// serveOrders listens on the socket that it inherits, until its input is closed.
func serveOrders(ctx context.Context, text string) error {
	var settings ordersSettings
	if err := json.Unmarshal([]byte(text), &settings); err != nil {
		return err
	}
	db, box, err := openInbox(ctx, settings.Dir, "orders", `CREATE TABLE IF NOT EXISTS waiting (id TEXT PRIMARY KEY, item TEXT, address TEXT)`)
	if err != nil {
		return err
	}
	defer db.Close()
	s := &orders{db: db, out: timeline{os.Stdout}}
	checkout, err := newCheckout(settings.To, s.out)
	if err != nil {
		return err
	}
	if s.runner, err = sqlsaga.New(ctx, db, sqlsaga.SQLite, checkout); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("POST /orders", box.Wrap(http.HandlerFunc(s.place)))
	mux.HandleFunc("GET /orders/{id}", s.show)
	mux.HandleFunc("POST /orders/{id}/resolution", s.resolve)
	ended := make(chan error, 3)
	go func() { ended <- (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	go func() { ended <- s.work(ctx) }()
	go func() { _, err := io.Copy(io.Discard, os.Stdin); ended <- err }()
	return <-ended
}

// place does not run the saga, whose saves would wait for the inbox's transaction.
func (s *orders) place(w http.ResponseWriter, r *http.Request) {
	if o, ok := decode[order](w, r); ok {
		_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), `INSERT INTO waiting VALUES (?, ?, ?)`, o.ID, o.Item, o.Address)
		reply(w, status{Status: saga.Running}, err)
	}
}

// work finishes what an earlier process left, and then takes the waiting orders.
// One that it takes twice is harmless, as running an id again only resumes it.
func (s *orders) work(ctx context.Context) error {
	if _, err := s.runner.Recover(ctx); err != nil {
		return err
	}
	for {
		var o order
		err := s.db.QueryRowContext(ctx, `SELECT id, item, address FROM waiting`).Scan(&o.ID, &o.Item, &o.Address)
		if errors.Is(err, sql.ErrNoRows) {
			time.Sleep(pollPause)
			continue
		}
		if err != nil {
			return err
		}
		if rep, err := s.runner.Run(ctx, o.ID, o); rep.Status == "" {
			return err // the database's; a saga that is compensated or halted has a status
		}
		if _, err := s.db.ExecContext(ctx, `DELETE FROM waiting WHERE id = ?`, o.ID); err != nil {
			return err
		}
	}
}

func (s *orders) show(w http.ResponseWriter, r *http.Request) {
	rep, err := s.runner.Get(r.Context(), r.PathValue("id"))
	if errors.Is(err, sqlsaga.ErrNotFound) {
		http.NotFound(w, r)
		return
	}
	reply(w, statusOf(rep), err)
}

// resolve needs no inbox: a resolution names its halt, so a repeat is stale.
func (s *orders) resolve(w http.ResponseWriter, r *http.Request) {
	answer, ok := decode[saga.Resolution[order]](w, r)
	if !ok {
		return
	}
	rep, err := s.runner.Resolve(context.WithoutCancel(r.Context()), r.PathValue("id"), answer)
	switch {
	case err == nil, errors.Is(err, saga.ErrHalted), errors.Is(err, saga.ErrCompensated), errors.Is(err, saga.ErrStale):
		reply(w, statusOf(rep), nil)
	case errors.Is(err, sqlsaga.ErrNotFound):
		http.NotFound(w, r)
	case rep.Status == saga.Halted: // still, as the answer was refused
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func statusOf(rep saga.Report[order]) status {
	return status{Status: rep.Status, Halt: rep.Halt, Story: rep.String()}
}
