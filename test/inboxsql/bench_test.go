package inboxsql_test

import (
	"database/sql"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/test/testdb"
)

func eachDatabase(b *testing.B, bench func(*testing.B, func(testing.TB) testdb.Database)) {
	b.Run("sqlite", func(b *testing.B) { bench(b, testdb.SQLite) })
	b.Run("postgresql", func(b *testing.B) { bench(b, testdb.PostgreSQL) })
	b.Run("mariadb", func(b *testing.B) { bench(b, testdb.MariaDB) })
	b.Run("mysql", func(b *testing.B) { bench(b, testdb.MySQL) })
}

// shop is a database with accounts, and a handler that awards one of them points.
type shop struct {
	db       *sql.DB
	store    *sqlstore.Store
	business []string
}

const accounts = 1000

func newShop(b *testing.B, d testdb.Database, clients int) shop {
	db := d.Open(b)
	if d.Dialect == sqlschema.SQLite {
		clients = 1 // the bare side is fastest when its writers queue in the pool
	}
	db.SetMaxOpenConns(clients)
	db.SetMaxIdleConns(clients)
	exec(b, db, "CREATE TABLE awards (account INTEGER NOT NULL, points INTEGER NOT NULL)")
	exec(b, db, "CREATE TABLE balances (account INTEGER PRIMARY KEY, points INTEGER NOT NULL)")
	exec(b, db, "INSERT INTO balances "+series(accounts)+"SELECT i, 0 FROM series")
	s := shop{db: db, store: newStore(b, d, db)}
	for _, query := range business {
		s.business = append(s.business, d.Bind(query))
	}
	return s
}

// series counts from 1 to n, which may be up to 1,000,000. MySQL recurses only 1,000 deep.
func series(n int) string {
	return fmt.Sprintf(`WITH RECURSIVE digit(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM digit WHERE i < 999),
		series(i) AS (SELECT high.i * 1000 + low.i + 1 FROM digit high, digit low WHERE high.i * 1000 < %[1]d AND high.i * 1000 + low.i < %[1]d) `, n)
}

var business = []string{
	"INSERT INTO awards (account, points) VALUES ($1, 10)",
	"UPDATE balances SET points = points + 10 WHERE account = $1",
}

func (s shop) award(tx *sql.Tx, r *http.Request, statements int) error {
	account := 1 + rand.IntN(accounts)
	for _, query := range s.business[:statements] {
		if _, err := tx.ExecContext(r.Context(), query, account); err != nil {
			return err
		}
	}
	return nil
}

func respond(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"id":1,"account":"account-1","points":10,"balance":120}`)
}

func (s shop) bare(statements int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, err := s.db.BeginTx(r.Context(), nil)
		if err == nil {
			defer func() { _ = tx.Rollback() }()
			if err = s.award(tx, r, statements); err == nil {
				err = tx.Commit()
			}
		}
		respond(w, err)
	})
}

func (s shop) inbox(b *testing.B, statements int) http.Handler {
	return wrap(b, s.store, func(w http.ResponseWriter, r *http.Request) {
		respond(w, s.award(sqlstore.Tx(r.Context()), r, statements))
	})
}

// compare takes turns between two handlers, so that noise falls on both, and
// reports their requests a second. There is no HTTP server, which would flatter
// the ratio.
func compare(b *testing.B, clients int, nameA string, a http.Handler, nameB string, other http.Handler) (ratio float64) {
	const turn = 200
	takeTurn := func(h http.Handler) time.Duration {
		start := time.Now()
		var wg sync.WaitGroup
		for range clients {
			wg.Go(func() {
				for range turn / clients {
					if got := post(h, idempotencykey.New(), `{"order":"order-9"}`); got.Code != http.StatusOK {
						b.Errorf("got %d %s", got.Code, got.Body)
					}
				}
			})
		}
		wg.Wait()
		return time.Since(start)
	}
	// Whichever went first would pay for opening the connections.
	takeTurn(a)
	takeTurn(other)
	var spent [2]time.Duration
	for b.Loop() {
		spent[0] += takeTurn(a)
		spent[1] += takeTurn(other)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*turn)/spent[0].Seconds(), nameA+"/s")
	b.ReportMetric(float64(b.N*turn)/spent[1].Seconds(), nameB+"/s")
	ratio = spent[0].Seconds() / spent[1].Seconds()
	b.ReportMetric(ratio, "ratio")
	return ratio
}

func BenchmarkThroughput(b *testing.B) {
	eachDatabase(b, func(b *testing.B, create func(testing.TB) testdb.Database) {
		for statements := 1; statements <= len(business); statements++ {
			for _, clients := range []int{1, 8} {
				b.Run(fmt.Sprintf("statements=%d/clients=%d", statements, clients), func(b *testing.B) {
					s := newShop(b, create(b), clients)
					compare(b, clients, "bare", s.bare(statements), "inbox", s.inbox(b, statements))
				})
			}
		}
	})
}

func BenchmarkGrowth(b *testing.B) {
	eachDatabase(b, func(b *testing.B, create func(testing.TB) testdb.Database) {
		filled := func(records int) http.Handler {
			d := create(b)
			s := newShop(b, d, 8)
			fill(b, d, s.db, records, time.Now().Add(time.Hour))
			return s.inbox(b, len(business))
		}
		compare(b, 8, "100k", filled(100_000), "1M", filled(1_000_000))
	})
}

// fill adds settled records with random ids and answers of 96 bytes.
func fill(tb testing.TB, d testdb.Database, db *sql.DB, records int, expires time.Time) {
	random, answer := "randomblob(32)", "zeroblob(96)"
	switch d.Dialect {
	case sqlschema.PostgreSQL:
		random, answer = "sha256(random()::text::bytea)", "repeat('x', 96)::bytea"
	case sqlschema.MySQL:
		random, answer = "random_bytes(32)", "repeat('x', 96)"
	}
	exec(tb, db, "INSERT INTO saferetry_inbox (id, fingerprint, state, owner, lease_until, expires_at, answer) "+series(records)+
		fmt.Sprintf(`SELECT %[1]s, %[1]s, 'settled', 0, 0, %[3]d - %[4]d + i, %[2]s FROM series`, random, answer, expires.UnixMilli(), records))
}
