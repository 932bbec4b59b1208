package inboxsql_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/redisstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
)

// cutter breaks a store's connection at a chosen step. Each round trip has two: the
// request may be lost, or the reply.
type cutter struct{ steps atomic.Int64 }

type cutConn struct {
	net.Conn
	cutter *cutter
	wrote  atomic.Bool
}

func (c *cutter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &cutConn{Conn: conn, cutter: c}, nil
}

func (c *cutConn) Write(p []byte) (int, error) {
	if c.cutter.steps.Add(-1) == 0 {
		c.Close()
	}
	c.wrote.Store(true)
	return c.Conn.Write(p)
}

func (c *cutConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.wrote.Swap(false) && c.cutter.steps.Add(-1) == 0 {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

// cutStores open a store whose connections c cuts, and return the database of its effects.
var cutStores = map[string]func(*testing.T, *cutter) (inbox.Store, testdb.Database){
	"pgxstore": func(t *testing.T, c *cutter) (inbox.Store, testdb.Database) { return cutPgx(t, c) },
	"pgxstore with leases": func(t *testing.T, c *cutter) (inbox.Store, testdb.Database) {
		return cutPgx(t, c, pgxstore.WithoutTransaction())
	},
	"sqlstore on PostgreSQL": func(t *testing.T, c *cutter) (inbox.Store, testdb.Database) {
		d := newLedger(t)
		config, err := pgx.ParseConfig(d.DSN)
		must(t, err)
		config.DialFunc = c.dial
		db := stdlib.OpenDB(*config)
		t.Cleanup(func() { db.Close() })
		return newStore(t, d, db), d
	},
	"sqlstore on MariaDB": func(t *testing.T, c *cutter) (inbox.Store, testdb.Database) {
		d := testdb.MariaDB(t)
		exec(t, d.Open(t), createEffects)
		config, err := mysql.ParseDSN(d.DSN)
		must(t, err)
		config.DialFunc, config.Logger = c.dial, &mysql.NopLogger{}
		connector, err := mysql.NewConnector(config)
		must(t, err)
		db := sql.OpenDB(connector)
		t.Cleanup(func() { db.Close() })
		return newStore(t, d, db), d
	},
	"redisstore": func(t *testing.T, c *cutter) (inbox.Store, testdb.Database) {
		client := redis.NewClient(&redis.Options{Addr: testenv.Address(t, "SAFERETRY_REDIS"), Dialer: c.dial})
		t.Cleanup(func() { client.Close() })
		store, err := redisstore.New(t.Context(), client, redisstore.WithPrefix(idempotencykey.New()))
		must(t, err)
		return store, newLedger(t)
	},
}

func cutPgx(t *testing.T, c *cutter, options ...pgxstore.Option) (inbox.Store, testdb.Database) {
	d := newLedger(t)
	config, err := pgxpool.ParseConfig(d.DSN)
	must(t, err)
	config.ConnConfig.DialFunc = c.dial
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	t.Cleanup(pool.Close)
	return newPgxStore(t, pool, options...), d
}

// writeAnywhere writes in the inbox's transaction, or else in db.
func writeAnywhere(ctx context.Context, db *sql.DB, name string) error {
	if tx := pgxstore.Tx(ctx); tx != nil {
		return errorOf(tx.Exec(ctx, insertEffect(name)))
	}
	if tx := sqlstore.Tx(ctx); tx != nil {
		return errorOf(tx.ExecContext(ctx, insertEffect(name)))
	}
	return errorOf(db.ExecContext(ctx, insertEffect(name)))
}

// wantTrueVerdict posts name through the chain, and checks the outcome against the ledger.
// It then lets a copy of the request arrive late, which must cause no second effect.
func wantTrueVerdict(t *testing.T, db *sql.DB, client *http.Client, url, name string) {
	t.Helper()
	send := func(client *http.Client, header http.Header) (policy.Report, int) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"?name="+name, nil)
		must(t, err)
		req.Header = header
		resp, err := client.Do(req)
		if err == nil {
			resp.Body.Close()
		}
		return transport.ReportOf(resp, err), count(t, db, "SELECT count(*) FROM effects WHERE name = '"+name+"'")
	}
	report, effects := send(client, http.Header{})
	if report.Outcome != policy.Unknown && (report.Outcome == policy.Succeeded) != (effects == 1) {
		t.Errorf("%s is %v, and has %d effects", name, report.Outcome, effects)
	}
	plain := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	_, effects = send(plain, http.Header{idempotencykey.Header: {report.Key}})
	if effects > 1 || effects > 0 && report.Outcome == policy.Permanent {
		t.Errorf("%s is %v, and has %d effects after a late copy", name, report.Outcome, effects)
	}
}

// impatientClient makes one attempt, and closes its key if that ends in doubt.
func impatientClient(t *testing.T) *http.Client {
	p := policy.Inbox()
	p.Retry.MaxAttempts, p.Breaker.Disabled, p.Retry.Budget.Disabled, p.Timeout.Total = 1, true, true, 900*time.Millisecond
	client := &http.Client{Transport: transport.MustNew(p)}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func TestVerdictIsTrueWhereverTheStoresConnectionBreaks(t *testing.T) {
	for name, open := range cutStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var c cutter
			store, d := open(t, &c)
			db, client := d.Open(t), impatientClient(t)
			for _, status := range []int{201, 402, 429} {
				server := httptest.NewServer(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
					undoable := store.Records().Transactional()
					if (undoable || status == 201) && writeAnywhere(r.Context(), db, r.FormValue("name")) != nil {
						w.WriteHeader(http.StatusInternalServerError)
						return
					}
					w.WriteHeader(status)
				}))
				defer server.Close()
				for step, cut := int64(1), true; cut; step++ {
					wantTrueVerdict(t, db, client, server.URL, fmt.Sprintf("whole-%d-%d", status, step)) // leaves a connection ready
					c.steps.Store(step)
					wantTrueVerdict(t, db, client, server.URL, fmt.Sprintf("cut-%d-%d", status, step))
					cut = c.steps.Swap(0) <= 0
				}
			}
		})
	}
}

func TestVerdictIsTrueWhateverTheHandlerDoesWithItsConnection(t *testing.T) {
	handlers := map[string]http.HandlerFunc{
		"panic":           func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"flush-and-panic": func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush(); panic(http.ErrAbortHandler) },
		"flush-and-fail": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			w.WriteHeader(http.StatusInternalServerError)
		},
		"hijack": func(w http.ResponseWriter, _ *http.Request) {
			if _, _, err := http.NewResponseController(w).Hijack(); err != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		},
		"hint-and-fail": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusInternalServerError)
		},
		"wrong-length": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9")
			w.WriteHeader(http.StatusCreated)
		},
		"exit": func(http.ResponseWriter, *http.Request) { runtime.Goexit() },
	}
	for name, open := range cutStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, d := open(t, new(cutter))
			db, client := d.Open(t), impatientClient(t)
			server := httptest.NewServer(wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				if err := writeAnywhere(r.Context(), db, r.FormValue("name")); err != nil {
					t.Error(err)
				}
				handlers[r.FormValue("name")](w, r)
			}))
			defer server.Close()
			for name := range handlers {
				wantTrueVerdict(t, db, client, server.URL, name)
			}
		})
	}
}

func TestWorkThatEndsAfterItsClientHasLeftIsKeptOnce(t *testing.T) {
	for name, open := range cutStores {
		t.Run(name, func(t *testing.T) {
			store, d := open(t, new(cutter))
			db := d.Open(t)
			ctx, leave := context.WithCancel(t.Context())
			var serverSaw context.Context
			h := wrap(t, store, func(w http.ResponseWriter, r *http.Request) {
				leave()
				<-serverSaw.Done()
				if writeAnywhere(r.Context(), db, name) != nil {
					w.WriteHeader(http.StatusInternalServerError)
				}
			})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				serverSaw = r.Context()
				h.ServeHTTP(w, r)
			}))
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/points", nil)
			must(t, err)
			req.Header.Set(idempotencykey.Header, "k")
			if resp, err := server.Client().Do(req); err == nil {
				resp.Body.Close()
				t.Error("the client stayed for its answer")
			}
			server.Close() // waits for the handler
			want(t, post(h, "k", ""), 200, true)
			wantRows(t, db, "effects", 1)
		})
	}
}
