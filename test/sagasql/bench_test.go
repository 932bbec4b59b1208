package sagasql_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/test/testdb"
)

var databases = []struct {
	name string
	make func(testing.TB) testdb.Database
}{{"sqlite", testdb.SQLite}, {"postgresql", testdb.PostgreSQL}}

// idle has three steps that do nothing, so that only the driver is measured.
func idle() saga.Config[order] {
	c := saga.Config[order]{Name: "checkout"}
	for _, name := range []string{"pay", "reserve", "ship"} {
		c.Steps = append(c.Steps, saga.Step[order]{Name: name, Policy: policy.Keyed(), Do: func(context.Context, *order) error { return nil }})
	}
	return c
}

func BenchmarkRun(b *testing.B) {
	for _, database := range databases {
		for _, callers := range []int{1, 16} {
			b.Run(fmt.Sprintf("%s/callers=%d", database.name, callers), func(b *testing.B) {
				d := database.make(b)
				db := d.Open(b)
				db.SetMaxIdleConns(callers)
				r := runnerOn(b, db, d, idle())
				var all sync.WaitGroup
				var begun atomic.Int64
				b.ResetTimer()
				for range callers {
					all.Go(func() {
						for n := begun.Add(1); n <= int64(b.N); n = begun.Add(1) {
							if _, err := r.Run(b.Context(), fmt.Sprint("order-", n), order{}); err != nil {
								b.Error(err)
							}
						}
					})
				}
				all.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "sagas/s")
			})
		}
	}
}

// BenchmarkWork has Work find and finish one saga among more and more that wait.
func BenchmarkWork(b *testing.B) {
	for _, database := range databases {
		for _, waiting := range []int{1, 100_000} {
			b.Run(fmt.Sprintf("%s/waiting=%d", database.name, waiting), func(b *testing.B) {
				d := database.make(b)
				db, c, done := d.Open(b), idle(), make(chan struct{})
				c.OnEvent = func(e saga.Event) {
					if e.Status == saga.Completed {
						done <- struct{}{}
					}
				}
				r := runnerOn(b, db, d, c)
				orphan(b, db, c, "waiting", time.Now().Add(time.Hour))
				copyRow(b, db, "waiting", waiting)
				work(b, r)
				for n := 0; b.Loop(); n++ {
					startTx(b, db, r, fmt.Sprint("order-", n))
					<-done
				}
			})
		}
	}
}

// BenchmarkRecover finishes ten orphans among more and more finished sagas.
func BenchmarkRecover(b *testing.B) {
	const orphans = 10
	for _, database := range databases {
		for _, finished := range []int{1, 10_000, 200_000} {
			b.Run(fmt.Sprintf("%s/finished=%d", database.name, finished), func(b *testing.B) {
				d := database.make(b)
				db := d.Open(b)
				db.SetMaxIdleConns(8)
				r := runnerOn(b, db, d, idle())
				run(b, r, "finished")
				if finished > 1 {
					copyRow(b, db, "finished", finished-1)
				}
				round := 0
				for b.Loop() {
					b.StopTimer()
					round++
					for i := range orphans {
						orphan(b, db, idle(), fmt.Sprint("orphan-", round, "-", i), time.Now().Add(-time.Second))
					}
					b.StartTimer()
					if n, err := r.Recover(b.Context()); n != orphans || err != nil {
						b.Fatal(n, err)
					}
				}
			})
		}
	}
}
