package inboxsql_test

import (
	"context"
	"database/sql"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/saferetry/saferetry/test/testdb"
)

// tripCounter counts the times that a connection turns from writing to reading.
type tripCounter struct{ trips atomic.Int64 }

type countedConn struct {
	net.Conn
	counter *tripCounter
	wrote   atomic.Bool
}

func (c *tripCounter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: time.Minute}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &countedConn{Conn: conn, counter: c}, nil
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.wrote.Store(true)
	return c.Conn.Write(p)
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.wrote.Swap(false) {
		c.counter.trips.Add(1)
	}
	return n, err
}

// want takes the least of three counts, since a driver prepares each statement once, and
// pings a connection that has been idle.
func (c *tripCounter) want(t *testing.T, h http.Handler, first, replay int64) {
	t.Helper()
	got := [2]int64{100, 100}
	for _, key := range []string{"a", "b", "c"} {
		for i, replayed := range []bool{false, true} {
			c.trips.Store(0)
			want(t, post(h, key, ""), 201, replayed)
			got[i] = min(got[i], c.trips.Load())
		}
	}
	if got != [2]int64{first, replay} {
		t.Errorf("a first request makes %d round trips and a replay %d, want %d and %d", got[0], got[1], first, replay)
	}
}

// The handler makes one write, so a transaction of its own would take three.
func TestRoundTripsAreThoseInTheManual(t *testing.T) {
	var counter tripCounter
	t.Run("pgxstore", func(t *testing.T) {
		config, err := pgxpool.ParseConfig(newLedger(t).DSN + "&pool_max_conns=1")
		must(t, err)
		config.ConnConfig.DialFunc = counter.dial
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		must(t, err)
		defer pool.Close()
		counter.want(t, wrap(t, newPgxStore(t, pool), applyInPgx), 3, 3)
	})
	t.Run("sqlstore on PostgreSQL", func(t *testing.T) {
		d := newLedger(t)
		config, err := pgx.ParseConfig(d.DSN)
		must(t, err)
		config.DialFunc = counter.dial
		db := stdlib.OpenDB(*config)
		defer db.Close()
		counter.want(t, wrap(t, newStore(t, d, db), apply), 5, 4)
	})
	t.Run("sqlstore on MariaDB", func(t *testing.T) {
		d := testdb.MariaDB(t)
		config, err := mysql.ParseDSN(d.DSN)
		must(t, err)
		config.DialFunc = counter.dial
		connector, err := mysql.NewConnector(config)
		must(t, err)
		db := sql.OpenDB(connector)
		defer db.Close()
		exec(t, db, createEffects)
		counter.want(t, wrap(t, newStore(t, d, db), apply), 8, 1)
	})
}
