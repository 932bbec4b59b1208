package outbox_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"riverqueue.com/riverui"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestRiversPageShowsTheJobs(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := transporttest.NewServer(t, transporttest.Refuse(429).WithRetryAfter(time.Hour))
		s := openShop(t, d, config{Client: client(t, policy.Keyed())})
		m := message(server.URL+"/charges?token=s3cret", "s3cret")
		m.Ref = "order-17"
		s.add(m)
		s.start()
		eventually(t, "the job is put off", func() bool { return s.count("river_job WHERE state = 'scheduled'") == 1 })

		ctx, box, mux := t.Context(), s.Outbox, http.NewServeMux()
		page, err := riverui.NewHandler(&riverui.HandlerOpts{
			Endpoints: riverui.NewEndpoints(box.River(), nil), Logger: slog.Default(), Prefix: "/river",
		})
		must(t, err)
		must(t, page.Start(ctx))
		mux.Handle("/river/", page)

		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/river/api/jobs/1", nil))
		shown := answer.Body.String()
		if !strings.Contains(shown, "order-17") || !strings.Contains(shown, "/charges") || !strings.Contains(shown, "status 429") || strings.Contains(shown, "s3cret") {
			t.Errorf("the page shows %s", shown)
		}
	})
}

func TestMessageOutlivesItsJob(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed()), Timeout: time.Second})
		s.add(ordered(server.URL, "line", "1"))
		second, alone := s.add(ordered(server.URL, "line", "2")), s.add(message(server.URL, "alone"))
		_, err := s.River().JobDelete(t.Context(), 1)
		must(t, err)
		_, err = s.River().JobCancel(t.Context(), 3)
		must(t, err)
		s.start()
		s.ends(second, outbox.Delivered)
		s.ends(alone, outbox.Delivered)

		_, err = s.River().JobRetry(t.Context(), 3)
		must(t, err)
		eventually(t, "the jobs are done", func() bool { return s.count("river_job WHERE state <> 'completed'") == 0 })
		if len(server.Arrivals()) != 3 {
			t.Errorf("the ledger is %v", server.Arrivals())
		}
	})
}

type reportArgs struct{}

func (reportArgs) Kind() string { return "report" }

func TestProgramsOwnRiverClientGetsTheLead(t *testing.T) {
	s := openShop(t, sqlite(t), config{Client: client(t, policy.Keyed()), Timeout: time.Second})
	s.start()
	eventually(t, "the relay leads", func() bool { return s.count("river_leader") == 1 })

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[reportArgs]) error { return nil }))
	own, err := river.NewClient(riversqlite.New(s.db), &river.Config{
		ID: "own", Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
	})
	must(t, err)
	must(t, own.Start(t.Context()))
	defer func() { must(t, own.Stop(t.Context())) }()
	eventually(t, "the program's client leads", func() bool { return s.count("river_leader WHERE leader_id = 'own'") == 1 })
	s.ends(s.add(message(transporttest.NewServer(t).URL, "charge")), outbox.Delivered)
}
