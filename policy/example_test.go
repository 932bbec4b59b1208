package policy_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

func ExamplePolicy() {
	p := policy.Keyed()
	p.Retry.MaxAttempts = 500
	fmt.Println(p.Validate())
	fmt.Println(p.WithDefaults().Retry.Backoff)
	// Output:
	// retry.maxAttempts is 500, want 1 to 100
	// exponential 200ms to 10s
}

func ExampleDo() {
	queries := 0
	countOrders := func(context.Context) (int, error) {
		if queries++; queries == 1 {
			return 0, errors.New("connection reset")
		}
		return 42, nil
	}
	orders, err := policy.Do(context.Background(), policy.Idempotent(), countOrders)
	fmt.Println(orders, err)
	// Output: 42 <nil>
}

func ExampleDo_hooks() {
	errFull := errors.New("queue full")
	publish := func(context.Context) (string, error) {
		return "", policy.RetryAfter(policy.Mark(errFull, policy.Transient), time.Millisecond)
	}
	p := policy.Unkeyed()
	p.Retry.MaxAttempts, p.Retry.Backoff = 2, policy.Fixed(0)
	_, err := policy.Do(context.Background(), p, publish,
		policy.RetryIf(func(err error) bool { return errors.Is(err, errFull) }),
		policy.OnRetry(func(rep policy.Report, _ time.Duration) { fmt.Println("retrying after", rep.Cause) }))
	fmt.Println(err)
	// Output:
	// retrying after queue full
	// not applied (transient) after 2 attempts: queue full; not retried: no attempts left; come back in 1ms
}

func ExampleBegin() {
	ctx, op := policy.Begin(context.Background(), "")
	charge := func(ctx context.Context) error {
		fmt.Println("charging under the operation's key:", policy.KeyOf(ctx) == op.Key())
		return policy.Mark(errors.New("card declined"), policy.Permanent)
	}
	fmt.Println(op.Report(charge(ctx)).Decision())
	// Output:
	// charging under the operation's key: true
	// compensate
}

func ExampleResume() {
	// After a restart, a refusal says nothing about what the last process sent.
	_, op := policy.Resume(context.Background(), idempotencykey.Derive("order-9", "pay"))
	fmt.Println(op.Report(policy.Mark(errors.New("connection refused"), policy.Transient)).Decision())
	// Output: halt
}

func ExampleRestore() {
	_, op := policy.Begin(context.Background(), "")
	ticket := op.Ticket() // store it before the write leaves

	_, restored, err := policy.Restore(context.Background(), ticket)
	fmt.Println(restored.Key() == op.Key(), err)
	_, _, err = policy.Restore(context.Background(), ticket[:40])
	fmt.Println(err)
	// Output:
	// true <nil>
	// policy.Restore: the ticket is damaged: it has been cut short or changed
}

func ExampleMark() {
	err := errors.New("card declined")
	fmt.Println(policy.OutcomeOf(err), policy.OutcomeOf(policy.Mark(err, policy.Permanent)))
	// Output: unknown permanent
}

func ExampleDecide() {
	s := policy.Situation{Outcome: policy.Unknown, Attempt: 1, MaxAttempts: 3}
	fmt.Println(policy.Decide(s))
	s.Idempotent = true
	fmt.Println(policy.Decide(s))
	// Output:
	// halt
	// retry
}

// A preset is an ordinary policy, so change its fields as you need.
func ExampleStripe() {
	p := policy.Stripe()
	p.Timeout.Attempt = 20 * time.Second
	fmt.Println(p.Validate(), p.Keyed, p.Key.Methods, p.Answers.RetryHeader)
	// Output: <nil> true [POST] Stripe-Should-Retry
}
