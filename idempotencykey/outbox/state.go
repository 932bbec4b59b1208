package outbox

import (
	"context"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/policy"
)

// State says where a message stands. It is stored and logged as text.
type State string

const (
	// Waiting means that the message has not ended yet.
	Waiting State = "waiting"
	// Delivered means that it was applied.
	Delivered State = "delivered"
	// Rejected means that the downstream declined it, or that a lookup or a person
	// found that it had failed. It was not applied.
	Rejected State = "rejected"
	// GivenUp means that it was not applied, and is no longer tried. It is kept
	// until a person settles it or sends it again.
	GivenUp State = "given up"
	// InDoubt means that it may have been applied, and the relay cannot find out.
	// It holds up its ordering key until a person settles it or sends it again.
	InDoubt State = "in doubt"
)

// outcomes gives that of each state in which it is not Unknown.
var outcomes = map[State]policy.Outcome{Delivered: policy.Succeeded, Rejected: policy.Permanent, GivenUp: policy.Transient}

// Record is what the outbox knows of a message.
type Record struct {
	ID    int64
	State State
	// Revision is 1 at first, and counts up with each [Outbox.Settle] and
	// [Outbox.Resend]. They take it, to know what the person was looking at.
	Revision int

	// Request is a copy of the stored request. It is nil if that cannot be read.
	Request *http.Request
	// Key is the write's idempotency key. If the message brought none, it is ""
	// until the first try.
	Key        string
	Order, Ref string // as in the [Message]
	Tenant     string // from the request's context

	Tries  int
	Status int    // of the last try's last answer; 0 if there was none
	Reason string // why the message is not delivered, for a person to read

	Enqueued time.Time
	Ended    time.Time // zero while it waits
}

// Result is the end of a message.
type Result struct {
	Record

	// Response is the downstream's last answer. It is nil if there was none, and
	// if a close of the key or a person decided the result. Its body is in memory
	// and need not be closed. Reading it ends with an error if it was longer than
	// [Config.MaxBytes] or was cut off. It may be stored, so it lacks the headers
	// that usually hold credentials, such as Set-Cookie and X-Auth-Token.
	Response *http.Response
}

// Event reports one try of a message, or that a person has settled it.
type Event struct {
	Outbox string // its [Config.Name]
	ID     int64
	State  State  // afterwards; [Waiting] if there will be another try
	Host   string // of the request's URL

	// Report is that of the try. After [Outbox.Settle], it has only an Outcome,
	// a Key, and SettledBy set to [policy.SettledByCaller].
	Report   policy.Report
	Tries    int           // so far
	Duration time.Duration // of this try; 0 if the client was not called
	Wait     time.Duration // until the next try
	Age      time.Duration // since the message was enqueued

	// Err is the error of [Config.OnResult], if that is why the message still waits.
	Err error
}

func recordOf(ctx context.Context, r *table.Row) Record {
	record := Record{
		ID: r.ID, State: State(r.State), Revision: r.Revision, Key: r.Key, Order: r.Ordering, Ref: r.Ref,
		Tries: r.Tries, Status: r.Status, Reason: r.Reason, Enqueued: r.Enqueued, Ended: r.Ended,
	}
	if stored, err := decodeRequest(r.Request); err == nil {
		record.Request, record.Tenant = stored.request(ctx), string(stored.Tenant)
	}
	return record
}

func (o *Outbox[Tx]) emit(r *table.Row, e Event) {
	if o.config.OnEvent != nil {
		e.Outbox, e.ID, e.State, e.Tries, e.Age = o.config.Name, r.ID, State(r.State), r.Tries, time.Since(r.Enqueued)
		o.config.OnEvent(e)
	}
}
