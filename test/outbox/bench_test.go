package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport"
)

const (
	perRound = 1000
	// With fewer workers, both sides only measure River's cooldown between fetches.
	benchWorkers = 200
	benchBody    = `{"order":17,"amount":1200,"currency":"eur"}`
)

// load is what the messages of a benchmark ask for.
type load struct {
	waiting  int
	keys     int  // ordering keys, which the bare job has no match for
	onResult bool // both sides insert a row for each answer, in a transaction
}

// BenchmarkRelay reports messages a second, and their share of what a bare River job
// manages with the same POST, client and settings. Each round sends 1,000 on either
// side, and each figure is the median of the rounds.
func BenchmarkRelay(b *testing.B) {
	for _, l := range []load{{waiting: 1000}, {waiting: 100_000}, {waiting: 1000, keys: 200}, {waiting: 100_000, keys: 200}, {waiting: 1000, keys: 1}, {waiting: 1000, onResult: true}} {
		name := fmt.Sprintf("waiting=%d/keys=%d/onResult=%t", l.waiting, l.keys, l.onResult)
		b.Run("sqlite/"+name, func(b *testing.B) { compare(b, l, sqliteBackend) })
		b.Run("pgx/"+name, func(b *testing.B) { compare(b, l, pgxBackend) })
	}
}

// backend is a new database with an outbox's tables and a table of results.
type backend[Tx any] struct {
	driver   riverdriver.Driver[Tx]
	open     func(outbox.Config[Tx]) (*outbox.Outbox[Tx], error)
	transact func(context.Context, func(Tx) error) error
	exec     func(context.Context, Tx, string) error
}

func sqliteBackend(b *testing.B) backend[*sql.Tx] {
	db := testdb.SQLite(b).Open(b)
	db.SetMaxOpenConns(1) // as River advises
	return backend[*sql.Tx]{
		driver: riversqlite.New(db),
		open:   func(c config) (*outbox.Outbox[*sql.Tx], error) { return outbox.NewSQLite(b.Context(), db, c) },
		transact: func(ctx context.Context, work func(*sql.Tx) error) error {
			tx, err := db.BeginTx(ctx, nil)
			must(b, err)
			must(b, work(tx))
			return tx.Commit()
		},
		exec: func(ctx context.Context, tx *sql.Tx, query string) error {
			_, err := tx.ExecContext(ctx, query)
			return err
		},
	}
}

func pgxBackend(b *testing.B) backend[pgx.Tx] {
	pool := testdb.PostgreSQL(b).Pool(b)
	return backend[pgx.Tx]{
		driver: riverpgxv5.New(pool),
		open: func(c outbox.Config[pgx.Tx]) (*outbox.Outbox[pgx.Tx], error) {
			return outbox.NewPgx(b.Context(), pool, c)
		},
		transact: func(ctx context.Context, work func(pgx.Tx) error) error { return pgx.BeginFunc(ctx, pool, work) },
		exec:     func(ctx context.Context, tx pgx.Tx, query string) error { _, err := tx.Exec(ctx, query); return err },
	}
}

type postArgs struct{ URL, Body string }

func (postArgs) Kind() string { return "post" }

// side is one of the two that are compared.
type side struct {
	enqueue func(n int)
	work    func(context.Context) error
	rates   []float64
}

func compare[Tx any](b *testing.B, l load, newBackend func(*testing.B) backend[Tx]) {
	var arrivals atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrivals.Add(1)
		_, _ = io.WriteString(w, `{"id":1}`)
	}))
	defer server.Close()
	base := &http.Transport{MaxIdleConnsPerHost: benchWorkers}
	c := client(b, policy.Keyed(), transport.WithBase(base))
	ourDatabase, bareDatabase := newBackend(b), newBackend(b)
	ours, bare := outboxSide(b, l, ourDatabase, c, server.URL), bareSide(b, l, bareDatabase, c, server.URL)
	ours.enqueue(perRound)
	bare.enqueue(perRound)
	multiply(b, ourDatabase, l.waiting)
	multiply(b, bareDatabase, l.waiting)

	var shares []float64
	for b.Loop() {
		for _, s := range []*side{ours, bare} {
			arrivals.Store(0)
			ctx, stop := context.WithCancel(b.Context())
			done := make(chan error)
			go func() { done <- s.work(ctx) }()
			reach := func(n int64) {
				for arrivals.Load() < n {
					time.Sleep(time.Millisecond)
				}
			}
			reach(1)
			began := time.Now()
			reach(perRound)
			stop()
			must(b, <-done)
			s.rates = append(s.rates, float64(arrivals.Load())/time.Since(began).Seconds())
			s.enqueue(int(arrivals.Load()))
		}
		shares = append(shares, ours.rates[len(shares)]/bare.rates[len(shares)])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours.rates), "messages/s")
	b.ReportMetric(median(bare.rates), "bare-jobs/s")
	b.ReportMetric(median(shares), "share")
}

const insertResult = "INSERT INTO results VALUES (1)"

func prepare[Tx any](b *testing.B, be backend[Tx], c outbox.Config[Tx]) *outbox.Outbox[Tx] {
	c.Name = "bench"
	box, err := be.open(c)
	must(b, err)
	must(b, be.transact(b.Context(), func(tx Tx) error { return be.exec(b.Context(), tx, "CREATE TABLE results (n INTEGER)") }))
	return box
}

// multiply copies the first round's rows until so many wait, which is much quicker
// than enqueuing them.
func multiply[Tx any](b *testing.B, be backend[Tx], waiting int) {
	statements := []string{}
	for have := perRound; have < waiting; have += perRound {
		statements = append(statements,
			fmt.Sprintf(`INSERT INTO river_job (args, kind, max_attempts, queue, scheduled_at)
				SELECT args, kind, max_attempts, queue, (SELECT scheduled_at FROM river_job WHERE id = %[1]d) FROM river_job WHERE id <= %[1]d ORDER BY id`, perRound),
			fmt.Sprintf(`INSERT INTO saferetry_outbox (name, state, job, ordering, place, ref, write_key, enqueued_at, request)
				SELECT name, state, job + %[1]d, ordering, place + %[1]d, ref, write_key, enqueued_at, request FROM saferetry_outbox WHERE id <= %d ORDER BY id`, have, perRound))
	}
	if be.driver.DatabaseName() == riverdriver.DatabaseNamePostgres {
		statements = append(statements, fmt.Sprintf("SELECT setval('saferetry_outbox_place', %d)", waiting))
	}
	for _, statement := range statements {
		must(b, be.transact(b.Context(), func(tx Tx) error { return be.exec(b.Context(), tx, statement) }))
	}
}

// fill calls add n times, in transactions of 1,000.
func fill[Tx any](b *testing.B, be backend[Tx], n int, add func(Tx) error) {
	for ; n > 0; n -= 1000 {
		must(b, be.transact(b.Context(), func(tx Tx) error {
			for range min(n, 1000) {
				must(b, add(tx))
			}
			return nil
		}))
	}
}

func outboxSide[Tx any](b *testing.B, l load, be backend[Tx], c *http.Client, url string) *side {
	config := outbox.Config[Tx]{Client: c, Workers: benchWorkers}
	if l.onResult {
		config.OnResult = func(ctx context.Context, tx Tx, _ outbox.Result) error { return be.exec(ctx, tx, insertResult) }
	}
	box, enqueued := prepare(b, be, config), 0
	return &side{work: box.Relay, enqueue: func(n int) {
		fill(b, be, n, func(tx Tx) error {
			m := message(url, benchBody)
			if enqueued++; l.keys > 0 {
				m.Order = fmt.Sprint(enqueued % l.keys)
			}
			_, err := box.Enqueue(b.Context(), tx, m)
			return err
		})
	}}
}

func bareSide[Tx any](b *testing.B, l load, be backend[Tx], c *http.Client, url string) *side {
	inserter, workers := prepare(b, be, outbox.Config[Tx]{}).River(), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[postArgs]) error {
		resp, err := c.Do(post(ctx, job.Args.URL, job.Args.Body))
		if err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		if l.onResult {
			return be.transact(ctx, func(tx Tx) error { return be.exec(ctx, tx, insertResult) })
		}
		return nil
	}))
	return &side{
		enqueue: func(n int) {
			fill(b, be, n, func(tx Tx) error {
				_, err := inserter.InsertTx(b.Context(), tx, postArgs{url, benchBody}, nil)
				return err
			})
		},
		work: func(ctx context.Context) error {
			jobs, err := river.NewClient(be.driver, &river.Config{
				Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: benchWorkers}},
				FetchCooldown: 10 * time.Millisecond, FetchPollInterval: 200 * time.Millisecond,
				SoftStopTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
			})
			must(b, err)
			must(b, jobs.Start(ctx))
			<-jobs.Stopped()
			return nil
		},
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
