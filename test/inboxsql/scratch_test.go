package inboxsql_test

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"
	"context"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

type st struct{ q string; a [][]byte }
func i8(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
func sendAll(ctx context.Context, c *pgxpool.Conn, ss ...st) (got []byte, err error) {
	var b pgconn.Batch
	for _, s := range ss {
		p, err := c.Conn().Prepare(ctx, s.q, s.q)
		if err != nil { return nil, err }
		b.ExecStatement(p, s.a, []int16{1}, []int16{1})
	}
	r := c.Conn().PgConn().ExecBatch(ctx, &b)
	for r.NextResult() {
		rr := r.ResultReader()
		for rr.NextRow() { got = append(got[:0], rr.Values()[0]...) }
		rr.Close()
	}
	return got, r.Close()
}

func BenchmarkScratch(b *testing.B) {
	answer := make([]byte, 96)
	const ins = `INSERT INTO saferetry_inbox (id, fingerprint, owner, lease_until, expires_at, state) SELECT $1, $1, $2, $3, $3, 'claimed' WHERE pg_try_advisory_xact_lock($2)`
	const full = `INSERT INTO saferetry_inbox (id, fingerprint, owner, lease_until, expires_at, state, answer) VALUES ($1, $1, $2, $3, $3, 'settled', $4)`
	for _, name := range []string{"now", "plain", "plainctid", "lock2", "lock1"} {
		b.Run(name, func(b *testing.B) {
			s := newPgxShop(b, 1, 8)
			recorded := func(w http.ResponseWriter, r *http.Request) {
				ctx, id, owner, now := r.Context(), sha256.Sum256([]byte(r.Header.Get("Idempotency-Key"))), i8(rand.Int64()), i8(time.Now().UnixMilli())
				first := []st{{q:"begin transaction"}}
				last := st{`UPDATE saferetry_inbox SET state = 'settled', answer = $3 WHERE id = $1 AND owner = $2`, [][]byte{id[:], owner, answer}}
				a := [][]byte{id[:], owner, now}
				switch name {
				case "now": first = append(first, st{ins+" ON CONFLICT (id) DO NOTHING", a})
				case "plain": first = append(first, st{ins, a})
				case "plainctid": first = append(first, st{ins+" RETURNING ctid", a})
				case "lock2": first = append(first, st{"SELECT pg_try_advisory_xact_lock($1)", a[1:2]}, st{"SELECT 1 FROM saferetry_inbox WHERE id = $1", a[:1]}); last = st{full, append(a, answer)}
				case "lock1": first = append(first, st{"SELECT pg_try_advisory_xact_lock($2) AND NOT EXISTS (SELECT FROM saferetry_inbox WHERE id = $1)", a[:2]}); last = st{full, append(a, answer)}
				}
				respond(w, s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
					got, err := sendAll(ctx, conn, first...)
					if err != nil { return err }
					if _, err := conn.Exec(ctx, business[0], 1+rand.IntN(accounts)); err != nil { return err }
					if name == "plainctid" { last.q = `UPDATE saferetry_inbox SET state = 'settled', answer = $3 WHERE ctid = $1 AND owner = $2`; last.a[0] = got }
					_, err = sendAll(ctx, conn, last, st{q:"commit transaction"})
					return err
				}))
			}
			compare(b, 8, "bare", http.HandlerFunc(s.bare), "recorded", http.HandlerFunc(recorded))
		})
	}
}
