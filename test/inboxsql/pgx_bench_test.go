package inboxsql_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// pgxShop is a [shop] on pgx's own pool.
type pgxShop struct {
	pool       *pgxpool.Pool
	statements int
}

func newPgxShop(b *testing.B, statements, clients int) pgxShop {
	d := testdb.PostgreSQL(b)
	newShop(b, d, 1)
	d.DSN += fmt.Sprint("&pool_max_conns=", clients)
	return pgxShop{d.Pool(b), statements}
}

func (s pgxShop) award(r *http.Request, tx pgx.Tx) error {
	account := 1 + rand.IntN(accounts)
	for _, query := range business[:s.statements] {
		if _, err := tx.Exec(r.Context(), query, account); err != nil {
			return err
		}
	}
	return nil
}

func (s pgxShop) bare(w http.ResponseWriter, r *http.Request) {
	respond(w, pgx.BeginFunc(r.Context(), s.pool, func(tx pgx.Tx) error { return s.award(r, tx) }))
}

// BenchmarkPgxThroughput fails if the inbox keeps less than its share of a bare transaction's.
func BenchmarkPgxThroughput(b *testing.B) {
	const target = 0.7
	for statements := 1; statements <= len(business); statements++ {
		for _, clients := range []int{1, 8} {
			b.Run(fmt.Sprintf("statements=%d/clients=%d", statements, clients), func(b *testing.B) {
				s := newPgxShop(b, statements, clients)
				guarded := wrap(b, newPgxStore(b, s.pool), func(w http.ResponseWriter, r *http.Request) {
					respond(w, s.award(r, pgxstore.Tx(r.Context())))
				})
				if ratio := compare(b, clients, "bare", http.HandlerFunc(s.bare), "inbox", guarded); ratio < target {
					b.Errorf("the inbox keeps %.2f of the throughput, want at least %v", ratio, target)
				}
			})
		}
	}
}

// BenchmarkPgxRecordAlone shows what the record's statements cost with no inbox around them.
// They travel with BEGIN and COMMIT, as the store's do.
func BenchmarkPgxRecordAlone(b *testing.B) {
	const (
		clients = 8
		claim   = `INSERT INTO saferetry_inbox (id, fingerprint, owner, lease_until, expires_at, state)
			SELECT $1, $1, $2, $3, $3, 'claimed' WHERE pg_try_advisory_xact_lock($2) ON CONFLICT (id) DO NOTHING`
		save = `UPDATE saferetry_inbox SET state = 'settled', answer = $3 WHERE id = $1 AND owner = $2`
	)
	answer := make([]byte, 96)
	for _, name := range []string{"claim", "claim and answer"} {
		b.Run(name, func(b *testing.B) {
			s := newPgxShop(b, 1, clients)
			recorded := func(w http.ResponseWriter, r *http.Request) {
				ctx, id, owner := r.Context(), sha256.Sum256([]byte(r.Header.Get("Idempotency-Key"))), rand.Int64()
				var first, last pgx.Batch
				first.Queue("begin")
				first.Queue(claim, id[:], owner, time.Now().UnixMilli())
				if name != "claim" {
					last.Queue(save, id[:], owner, answer)
				}
				last.Queue("commit")
				respond(w, s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
					if err := conn.SendBatch(ctx, &first).Close(); err != nil {
						return err
					}
					if _, err := conn.Exec(ctx, business[0], 1+rand.IntN(accounts)); err != nil {
						return err
					}
					return conn.SendBatch(ctx, &last).Close()
				}))
			}
			compare(b, clients, "bare", http.HandlerFunc(s.bare), "recorded", http.HandlerFunc(recorded))
		})
	}
}
