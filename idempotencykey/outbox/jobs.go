package outbox

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/riverqueue/river"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

const (
	jobKind     = "saferetry_outbox"
	queuePrefix = jobKind + "_"
)

// queue names the outbox's queue in River.
func (o *Outbox[Tx]) queue() string { return queuePrefix + o.config.Name }

// jobArgs is only for a person who looks at River's page. A message names its job.
type jobArgs struct {
	Request string `json:"request,omitzero"` // such as "POST api.example.com/v1/charges"
	Order   string `json:"order,omitzero"`
	Ref     string `json:"ref,omitzero"`
}

func (jobArgs) Kind() string { return jobKind }

// newJob inserts a job for a message, and sets r.Job. request is nil if it cannot be read.
func (o *Outbox[Tx]) newJob(ctx context.Context, tx Tx, r *table.Row, request *storedRequest) error {
	args := jobArgs{Order: r.Ordering, Ref: r.Ref}
	if request != nil {
		args.Request = plainText(redact.Label(request.Method, request.url))
	}
	inserted, err := o.jobs.InsertTx(ctx, tx, args, &river.InsertOpts{Queue: o.queue()})
	if err == nil {
		r.Job = inserted.Job.ID
	}
	return err
}

func (o *Outbox[Tx]) riverConfig() *river.Config {
	// River fetches at most one job for each worker in each cooldown.
	config := &river.Config{Logger: warningsOf(o.config.Logger), FetchCooldown: 10 * time.Millisecond, FetchPollInterval: 200 * time.Millisecond}
	if o.dialect == sqlschema.SQLite {
		config.FetchPollInterval = 500 * time.Millisecond // each poll takes the one write lock
	}
	return config
}

// sharesRiver reports whether the program works queues of its own in River's
// tables. River's leader schedules periodic jobs, and discards stuck jobs whose kind
// it does not know, so that work must then be left to the program's own client.
func (o *Outbox[Tx]) sharesRiver(ctx context.Context) (bool, error) {
	const lately = 25 * time.Minute // a client reports its queues every 10 minutes
	listed, err := o.jobs.QueueList(ctx, river.NewQueueListParams().First(10_000))
	if err != nil {
		return false, err
	}
	for _, q := range listed.Queues {
		if !strings.HasPrefix(q.Name, queuePrefix) && time.Since(q.UpdatedAt) < lately {
			return true, nil
		}
	}
	return false, nil
}

// warningsOf leaves out River's notes on its routine, which come every few seconds.
func warningsOf(logger *slog.Logger) *slog.Logger { return slog.New(warnings{logger.Handler()}) }

type warnings struct{ slog.Handler }

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{w.Handler.WithAttrs(attrs)}
}

func (w warnings) WithGroup(name string) slog.Handler { return warnings{w.Handler.WithGroup(name)} }
