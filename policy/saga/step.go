package saga

import (
	"context"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// Step is one write and the means to take it back. Only Name and Do are required.
//
// Each function gets its own copy of the saga's data, and reads its operation's
// key with [policy.KeyOf]. Its changes are kept if the operation succeeds, so
// every run of one operation starts from the same data. It must make its calls
// with the context that it is given, and stop when that ends.
type Step[T any] struct {
	// Name goes into the step's keys and the stored state, so it must not change
	// while a saga that has the step is unfinished.
	Name string

	// Do is the action: one write. If that goes through the chain, the chain's
	// record gives the outcome. Otherwise the error does, and one without a
	// [policy.Mark] is Unknown. The error of a read through the chain counts as
	// "not applied", so mark it Unknown if it follows a write by other means.
	Do func(ctx context.Context, data *T) error

	// Undo takes back an action that succeeded. Without one, compensation passes
	// over the step, so a step that cannot be undone belongs last.
	Undo func(ctx context.Context, data *T) error

	// Inquire asks the downstream what became of an action that is in doubt, and
	// InquireUndo of an undo. When the finding is [Applied], they can fill in the
	// result that was lost. An error counts as [Undecided].
	Inquire, InquireUndo func(ctx context.Context, data *T) (Finding, error)

	// Settle is a promise: once this long has passed since a run ended, none of
	// its requests can still take effect, and the inquiry sees those that did.
	// Allow for queues, proxies, replicas and the skew between your clocks.
	// Without it, [NotFound] is never taken for "not applied". If the policy has
	// a Timeout.Settle too, the longer of the two holds.
	Settle time.Duration

	// Policy gives the step's Keyed, Key.Retention, Retry and Timeout; the rest is
	// the chain's.
	//
	// Keyed allows a run to be repeated although it may have been applied, for as
	// long as its key is within Key.Retention. It does not restrain the client: one
	// whose own policy is Keyed repeats a write within a run.
	// Retry.MaxAttempts counts the attempts that the chain makes for the step, so
	// the two do not multiply. It bounds the questions to the inquiry likewise.
	// Timeout.Attempt bounds one run of a function, and so is how long recovery
	// waits for a run that was cut off. No run begins once runs and waits have
	// used up Timeout.Total.
	Policy policy.Policy

	// UndoPolicy, if set, replaces Policy for Undo and InquireUndo.
	UndoPolicy *policy.Policy
}

// Finding is what an inquiry, or a person, learned of an operation. It is stored
// and logged as text. It has the values of [policy.Finding], so a plain conversion
// turns either into the other.
type Finding uint8

const (
	// Undecided means that the downstream cannot say yet. It is the zero value.
	Undecided = Finding(policy.Undecided)
	// Applied means that the operation took effect.
	Applied = Finding(policy.Applied)
	// Failed means that it was not applied and never will be: the downstream has
	// it on record as declined or cancelled.
	Failed = Finding(policy.Failed)
	// NotFound means that the downstream has no trace of it. A request may still
	// be on its way, so this counts as not applied only after [Step.Settle].
	NotFound = Finding(policy.NotFound)
)

// String returns "undecided", "applied", "failed" or "not found".
func (f Finding) String() string {
	if f > NotFound {
		return fmt.Sprintf("Finding(%d)", f)
	}
	return policy.Finding(f).String()
}

// MarshalText returns the finding's name.
func (f Finding) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads a finding's name.
func (f *Finding) UnmarshalText(text []byte) error { return (*policy.Finding)(f).UnmarshalText(text) }

// AskPerson returns an error that halts the saga when a step's function returns
// it. The function's changes to the data are kept. To have a large amount
// approved, ask from a step of its own: [Applied] approves, and [Failed] declines.
func AskPerson(question string) error { return personError(question) }

type personError string

func (e personError) Error() string { return string(e) }

type actionKeyKey struct{}

// ActionKey returns the key of the step's action, or "" outside a step. An undo
// can use it to name what it takes back when the action's result was lost.
func ActionKey(ctx context.Context) string {
	key, _ := ctx.Value(actionKeyKey{}).(string)
	return key
}

// task is one direction of a step: its action or its undo.
type task[T any] struct {
	run     func(context.Context, *T) error
	inquire func(context.Context, *T) (Finding, error)
	policy  policy.Policy // with its defaults
	settle  time.Duration
}

func (s Step[T]) tasks() (action, undo task[T]) {
	action = task[T]{run: s.Do, inquire: s.Inquire, policy: s.Policy.WithDefaults()}
	undo = task[T]{run: s.Undo, inquire: s.InquireUndo, policy: action.policy}
	if s.UndoPolicy != nil {
		undo.policy = s.UndoPolicy.WithDefaults()
	}
	action.settle, undo.settle = max(s.Settle, action.policy.Timeout.Settle), max(s.Settle, undo.policy.Timeout.Settle)
	return action, undo
}

// limit is how long one run may take.
func (t task[T]) limit() time.Duration {
	return min(t.policy.Timeout.Attempt, t.policy.Timeout.Total)
}
