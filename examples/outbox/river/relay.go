package main

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/saferetry/saferetry/examples/outbox/points"
	"github.com/saferetry/saferetry/idempotencykey"
)

const shopSchema = `CREATE TABLE orders (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer TEXT NOT NULL)`

// awardJob is the outbox row. It holds the bytes to send, so that a delivery is
// the same after points.Award has gained a field.
type awardJob struct {
	Award string `json:"award"`
}

func (awardJob) Kind() string { return "award_points" }

// placeOrder commits an order together with its job.
func placeOrder(ctx context.Context, db *pgxpool.Pool, queue *river.Client[pgx.Tx], customer string) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		award := points.Award{Customer: customer}
		if err := tx.QueryRow(ctx, "INSERT INTO orders (customer) VALUES ($1) RETURNING id", customer).Scan(&award.Order); err != nil {
			return err
		}
		body, err := json.Marshal(award)
		if err != nil {
			return err
		}
		_, err = queue.InsertTx(ctx, tx, awardJob{string(body)}, nil)
		return err
	})
}

// relay runs a job at least once: River repeats one that fails, and rescues one
// whose process has died.
type relay struct {
	river.WorkerDefaults[awardJob]
	client *points.Client
}

func (r *relay) Work(ctx context.Context, job *river.Job[awardJob]) error {
	// A bare number could meet the same number from another table or database.
	key := idempotencykey.Derive(job.Kind, strconv.FormatInt(job.ID, 10), strconv.FormatInt(job.CreatedAt.UnixMicro(), 10))
	err := r.client.Deliver(ctx, key, []byte(job.Args.Award), job.CreatedAt)
	if points.Final(err) {
		return river.JobCancel(err)
	}
	return err
}

// newQueue returns a client of River. Any number of processes may start one.
func newQueue(db *pgxpool.Pool, client *points.Client) (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, &relay{client: client})
	return river.NewClient(riverpgxv5.New(db), &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}},
		Workers: workers,
	})
}
