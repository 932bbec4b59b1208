package main

import (
	"context"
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

// orders is the service that takes orders, and runs a saga for each.
type orders struct {
	runner *sqlsaga.Runner[order]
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
	db, box, err := openInbox(ctx, settings.Dir, "orders", `CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, address TEXT)`)
	if err != nil {
		return err
	}
	defer db.Close()
	s := new(orders)
	checkout, err := newCheckout(settings.To, timeline{os.Stdout})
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
	go func() { ended <- s.runner.Work(ctx) }()
	go func() { _, err := io.Copy(io.Discard, os.Stdin); ended <- err }()
	return <-ended
}

// place stores the order and its saga in the inbox's transaction. So both exist if
// and only if the customer's key is on record, and Work then runs the saga.
func (s *orders) place(w http.ResponseWriter, r *http.Request) {
	o, ok := decode[order](w, r)
	if !ok {
		return
	}
	ctx, tx := r.Context(), sqlstore.Tx(r.Context())
	_, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES (?, ?, ?)`, o.ID, o.Item, o.Address)
	if err == nil {
		err = s.runner.StartTx(ctx, tx, o.ID, o)
	}
	reply(w, status{Status: saga.Running}, err)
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
