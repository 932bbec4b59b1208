package inboxsql_test

import (
	"bytes"
	"context"
	"database/sql"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/go-sql-driver/mysql"

	"github.com/saferetry/saferetry/test/testdb"
)

// stalledConn holds back the end of a transaction until resume is closed.
type stalledConn struct {
	net.Conn
	resume chan struct{}
}

func (c stalledConn) Write(p []byte) (int, error) {
	if bytes.HasSuffix(p, []byte("COMMIT")) || bytes.HasSuffix(p, []byte("ROLLBACK")) {
		<-c.resume
	}
	return c.Conn.Write(p)
}

func TestMySQLThatFallsSilentAsTheTransactionEndsGives503(t *testing.T) {
	for status, effects := range map[int]int{201: 1, 402: 0, 500: 0} {
		d := testdb.MariaDB(t)
		synctest.Test(t, func(t *testing.T) {
			direct := d.Open(t)
			exec(t, direct, createEffects)
			newStore(t, d, direct) // creates the tables
			config, err := mysql.ParseDSN(d.DSN)
			must(t, err)
			resume := make(chan struct{})
			config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				return stalledConn{conn, resume}, err
			}
			connector, err := mysql.NewConnector(config)
			must(t, err)
			db := sql.OpenDB(connector)
			defer db.Close()
			want(t, post(wrap(t, newStore(t, d, db), func(w http.ResponseWriter, r *http.Request) {
				must(t, writeAnywhere(r.Context(), db, "k"))
				w.WriteHeader(status)
			}), "k", ""), 503, false)

			close(resume)
			synctest.Wait()
			wantRows(t, direct, "effects", effects)
			want(t, post(wrap(t, newStore(t, d, db), apply), "k", ""), 201, effects == 1)
			wantRows(t, direct, "effects", 1)
		})
	}
}
