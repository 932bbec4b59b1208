package policy

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/saferetry/saferetry/internal/asking"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/remark"
	"github.com/saferetry/saferetry/internal/safety"
)

// Lookup gives [Do] a way to ask what became of a write that is in doubt and cannot
// be repeated. The lookup reads the key with [KeyOf], and cannot write through the
// chain. T is the type that Do returns.
//
// On [Applied], Do returns the lookup's value. On [Failed] the outcome is
// Permanent. [NotFound] is believed once the policy's Timeout.Settle has passed,
// and the function then runs again. After an error or [Undecided] the lookup is
// asked again, within the policy's attempts and total time.
func Lookup[T any](lookup func(ctx context.Context) (Finding, T, error)) DoOption {
	return func(r *runner) {
		switch got := reflect.TypeFor[T](); {
		case lookup == nil:
			r.badOption = errors.New("the lookup is nil")
		case !got.AssignableTo(r.result.Type()):
			r.badOption = fmt.Errorf("the lookup returns %v, want %v as the function does", got, r.result.Type())
		}
		r.lookup = func(ctx context.Context) (Finding, reflect.Value) {
			var finding Finding
			var value T
			err := asking.Put(ctx, func(ctx context.Context) (err error) {
				finding, value, err = lookup(ctx)
				return err
			})
			r.heard.Heard(safety.Finding(finding), err)
			if err != nil {
				finding = Undecided
			}
			return finding, reflect.ValueOf(&value).Elem()
		}
	}
}

var errNotFound = errors.New("the lookup found no trace of it")

// settle tries to end the doubt once no run may follow. It returns the finding of
// the lookup, if that is what ended it.
func (r *runner) settle(ctx context.Context) Finding {
	left, op := r.timeLeft(ctx), r.record.Op()
	if ctx.Err() != nil || left <= 0 || !r.record.CanLookUp(r.policy.Key.Store) {
		return Undecided
	}
	// The context ends only if time runs out, so a stream that the lookup returns stays readable.
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(left, cancel).Stop()

	finding := Undecided
	if r.lookup != nil {
		finding = r.lookUp(ctx, op)
	}
	if finding != Applied {
		defer cancel()
	}
	if finding == Undecided && r.record.Owns() {
		op.GiveUp(ctx)
	}
	return finding
}

func (r *runner) lookUp(ctx context.Context, op *operation.Op) Finding {
	var value reflect.Value
	r.heard = remark.Lookup{Settle: op.LongestSettle(r.policy.Timeout.Settle)}
	finding := Finding(op.LookUp(ctx, operation.Lookup{
		Settle: r.heard.Settle, For: r.record, Flawed: r.heard.Flawed,
		Ask: func(ctx context.Context) safety.Finding {
			var finding Finding
			finding, value = r.lookup(ctx)
			return safety.Finding(finding)
		},
		Pause: func(wait time.Duration, failures int) bool {
			r.heard.Waits(wait, r.timeLeft(ctx))
			if failures > 0 {
				wait, _ = r.policy.Retry.Wait(failures, 0)
			}
			next := safety.Situation{Attempts: failures, Max: r.policy.Retry.MaxAttempts, Wait: wait, TimeLeft: r.timeLeft(ctx)}
			return safety.Next(next) == safety.Again && r.sleep(ctx, wait) == ""
		},
	}))
	if finding == Applied {
		r.result.Set(value)
	}
	if finding != Undecided {
		r.heard = remark.Lookup{}
	}
	return finding
}
