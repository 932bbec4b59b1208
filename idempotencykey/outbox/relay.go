package outbox

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/batch"
	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy"
)

const (
	// fairRun is how long a job goes on to further messages of its ordering key
	// while every worker is busy.
	fairRun = time.Second
	// shortWait is spent in the worker, as River would take longer to come back.
	shortWait = 50 * time.Millisecond
	// restTime follows an error from the database.
	restTime = time.Second
)

// Relay sends messages until ctx ends. Any number of processes may call it.
//
// When ctx ends, Relay lets the tries under way finish, stores their results and
// returns nil. An error from the database does not end it: it logs the error and
// tries again. The values of ctx reach the client and [Config.OnResult].
func (o *Outbox[Tx]) Relay(ctx context.Context) error {
	if o.config.Client == nil {
		return errors.New("outbox: a relay needs Config.Client")
	}
	r := &relay[Tx]{Outbox: o, stopping: ctx, values: context.WithoutCancel(operation.Detach(ctx))}
	r.reads.Run = func(jobs []int64) ([]*table.Row, error) {
		ctx, cancel := context.WithTimeout(r.values, o.patience())
		defer cancel()
		return o.table.Next(ctx, o.pool, jobs)
	}
	r.writes.Run = func(changes []table.Change) ([]bool, error) {
		ctx, cancel := context.WithTimeout(r.values, o.patience())
		defer cancel()
		return o.table.Write(ctx, o.pool, changes)
	}
	for ctx.Err() == nil {
		if err := r.run(operation.Detach(ctx)); err != nil && ctx.Err() == nil {
			r.warn("outbox: the relay could not start", err)
			sleep(ctx, restTime)
		}
	}
	return nil
}

// relay is one call of Relay, and River's worker.
type relay[Tx any] struct {
	river.WorkerDefaults[jobArgs]
	*Outbox[Tx]
	stopping context.Context // ends when no more tries may begin
	values   context.Context // never ends

	reads  batch.Group[int64, *table.Row]
	writes batch.Group[table.Change, bool]
	probed probedHosts
	busy   atomic.Int32 // workers

	warnedOfOthers time.Time // when the upkeep last named the outboxes that have no relay
	checkedUpTo    int64     // the last message whose job the upkeep has checked
}

// run runs a client of River until ctx ends, or until it needs other settings.
func (r *relay[Tx]) run(ctx context.Context) error {
	shared, err := r.sharesRiver(ctx)
	if err != nil {
		return err
	}
	if err := r.attend(ctx); err != nil {
		return err
	}
	config := r.riverConfig()
	config.Queues = map[string]river.QueueConfig{r.queue(): {MaxWorkers: r.config.Workers}}
	config.LeaderElectionDisabled, config.SoftStopTimeout = shared, policy.Forever
	config.Workers = river.NewWorkers()
	river.AddWorker(config.Workers, r)
	client, err := river.NewClient(r.driver, config)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := client.Start(ctx); err != nil {
		return err
	}
	r.keepUp(ctx, shared)
	stop()
	<-client.Stopped()
	return nil
}

// Timeout turns River's off, since each part of a job has its own.
func (*relay[Tx]) Timeout(*river.Job[jobArgs]) time.Duration { return -1 }

// Work moves the job's message, and then those in line behind it. It never fails the
// job: River would discard it after some failures, and its message would stand still.
func (r *relay[Tx]) Work(ctx context.Context, job *river.Job[jobArgs]) error {
	r.busy.Add(1)
	defer r.busy.Add(-1)
	for began := time.Now(); ctx.Err() == nil && r.goesOn(time.Since(began)); {
		row, err := r.reads.Do(job.ID)
		if err != nil {
			r.warn("outbox: a message could not be read", err)
			return river.JobSnooze(restTime)
		}
		if row == nil {
			return nil
		}

		// Until SendBy, another relay may be sending it.
		wait := max(time.Until(row.SendBy), time.Until(row.Due))
		if wait > shortWait {
			return river.JobSnooze(wait)
		}
		time.Sleep(wait)

		row.Job = job.ID
		stored := newTry(r, row).run(ctx)
		if row.State != string(Delivered) && stored {
			_ = river.RecordOutput(ctx, jobOutput{Message: row.ID, State: row.State, Reason: row.Reason}) // it fails only for megabytes
		}
		switch {
		case !stored:
			return river.JobSnooze(restTime)
		case row.State == string(Waiting) && time.Until(row.Due) > shortWait:
			return river.JobSnooze(time.Until(row.Due))
		case row.State != string(Waiting) && row.Ordering == "":
			return nil
		}
	}
	return river.JobSnooze(0)
}

// goesOn reports whether a job that has run for so long may begin another try.
func (r *relay[Tx]) goesOn(ran time.Duration) bool {
	return r.stopping.Err() == nil && (ran < fairRun || ran < r.longestRun() && int(r.busy.Load()) < r.config.Workers)
}

// longestRun bounds a job, so that one which runs much longer can be taken for dead.
func (r *relay[Tx]) longestRun() time.Duration { return max(fairRun, r.config.Timeout/6) }

// jobOutput tells a person who looks at River's page about the last setback.
type jobOutput struct {
	Message int64  `json:"message"`
	State   string `json:"state"`
	Reason  string `json:"reason"`
}

func (r *relay[Tx]) warn(message string, err error, attrs ...slog.Attr) {
	r.config.Logger.LogAttrs(r.values, slog.LevelWarn, message, append(attrs, slog.String("outbox", r.config.Name), slog.String("error", plainText(err.Error())))...)
}
