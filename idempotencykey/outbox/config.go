package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/riverqueue/river"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/policy"
)

// Config sets up an outbox whose transactions are of type Tx, which is *sql.Tx or
// pgx.Tx. A zero field other than Name means its default.
type Config[Tx any] struct {
	// Name is required, and tells this outbox from others on the same database. Only
	// a relay of that name sends its messages, so give each Client its own, and keep
	// it. It is up to 40 lower-case letters and digits, in words joined by _ or -.
	Name string

	// Client sends the messages, and adds the credentials. It must lead to a chain
	// from package transport, with each request's context. A program that never
	// calls [Outbox.Relay] needs none.
	Client *http.Client

	// OnResult hears how a message has ended, in the transaction that records it.
	// If it returns an error or panics, that transaction is rolled back and it is
	// called again later; the message is not sent again. A message in doubt is
	// heard once more when it is settled, and so is one that is sent anew.
	OnResult func(ctx context.Context, tx Tx, result Result) error

	// OnEvent is told of each try, and of each message that is settled, once that
	// is stored. It must be quick, and safe for concurrent use.
	OnEvent func(Event)

	// Timeout bounds one try, which is one call of Client with its retries and
	// lookups. It is also how long the messages of a relay that has died stand
	// still. The default is one minute.
	Timeout time.Duration

	// Backoff is the wait between tries. A delay that the downstream asks for is
	// a floor. The default is policy.Exponential(time.Second, 5*time.Minute).
	Backoff policy.Backoff

	// GiveUpAfter is how long after its first try a message is still tried. After
	// that, one in doubt is looked up or closed, but never repeated. The
	// default is 12 hours, and [policy.Forever] never gives up.
	GiveUpAfter time.Duration

	// Keep is how long a message is kept once it is delivered or rejected. The
	// default is 7 days, and [policy.Forever] keeps it for good.
	Keep time.Duration

	// MaxBytes bounds a request's URL, header and body together, and the part of
	// a response's body that OnResult can read. The default is 1 MiB.
	MaxBytes int

	// Workers is how many messages each relay sends at once. The default is 32.
	Workers int

	// Logger gets the relay's warnings, and River's. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config[Tx]) withDefaults() (Config[Tx], error) {
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.Backoff = cmp.Or(c.Backoff, policy.Exponential(time.Second, 5*time.Minute))
	c.GiveUpAfter = cmp.Or(c.GiveUpAfter, 12*time.Hour)
	c.Keep = cmp.Or(c.Keep, 7*24*time.Hour)
	c.MaxBytes = cmp.Or(c.MaxBytes, 1<<20)
	c.Workers = cmp.Or(c.Workers, 32)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	first, longest := c.Backoff.Bounds()
	return c, cmp.Or(
		table.CheckName(c.Name),
		field.Range("Timeout", c.Timeout, 10*time.Millisecond, 24*time.Hour),
		field.AtLeast("the first wait of Backoff", first, time.Millisecond),
		field.AtLeast("the longest wait of Backoff", longest, first),
		field.AtLeast("GiveUpAfter", c.GiveUpAfter, 0),
		field.AtLeast("Keep", c.Keep, 0),
		field.Range("MaxBytes", c.MaxBytes, 1, 64<<20),
		field.Range("Workers", c.Workers, 1, river.QueueNumWorkersMax),
		checkClient(c.Client),
	)
}

// checkClient refuses a client that plainly has no chain. Others are probed later.
func checkClient(client *http.Client) error {
	if client == nil {
		return nil
	}
	if _, plain := cmp.Or(client.Transport, http.DefaultTransport).(*http.Transport); plain {
		return errors.New("the client has no chain, so nothing would stop a repeat after a crash; set its Transport to one from transport.New")
	}
	return nil
}
