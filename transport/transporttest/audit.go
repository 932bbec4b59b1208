package transporttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/policy"
)

// An Audit finds out whether policy.Keyed is true of one endpoint. It makes
// real writes, about 30 by default, so point it only at a test server of your
// own, and let nothing else write what Effects counts while it runs.
type Audit struct {
	// Request returns write number n, counting from 1: a request that the
	// endpoint accepts and applies. Each n must give a different payload for
	// the same caller, such as a charge for another order. The audit adds the key.
	Request func(n int) (*http.Request, error)

	// Effects returns how many times such writes have taken effect, duplicates
	// included, as SELECT count(*) FROM charges would. If the server applies
	// writes in the background, it must wait for them first.
	Effects func(ctx context.Context) (int, error)

	// Base sends the requests. It must not retry, and must allow several
	// requests at once. Nil means [http.DefaultTransport].
	Base http.RoundTripper

	// Key says how the key travels: in which header, and whether in quotes.
	Key policy.Key

	// Rounds is how many writes are each sent eight times at once, from 1 to
	// 10,000. More rounds catch a narrower race. Zero means 20.
	Rounds int

	// Closes adds the checks of the protocol in docs/protocol.md, by which a server
	// marks its records and lets a client close a key. They make Rounds more writes.
	Closes bool
}

const (
	defaultRounds = 20
	maxRounds     = 10_000
)

// Run makes these checks in turn, and stops at the first that fails:
//
//   - repeat: a finished write is sent again, and must not be applied again.
//   - new key: the same payload under another key must be treated differently,
//     or the repeat proved nothing about keys.
//   - concurrent duplicates: copies that arrive together must be applied once.
//   - changed payload: a used key on another write should be rejected.
//   - abandoned request: a write whose client hangs up is sent again, and must
//     be applied once.
//
// With Closes it goes on:
//
//   - record marker: a repeat and a close of a finished write must be marked as stored.
//   - close: the key of a write that has not arrived is closed, and must stay so.
//   - close of an old key: the server must not vouch for a key older than its records.
//   - close during a write: a write whose key is answered as closed must not be applied.
//
// A failed check is a finding, not an error. An error means that the audit
// could not get its evidence, and comes with the checks made so far. In both
// cases the findings' policy is not Keyed, unless only a check of closes failed.
//
// An audit can prove a server wrong, but only fail to do so for one that is
// right. It cannot see how long keys are kept, nor what becomes of one when
// the handler fails or the server crashes.
func (a Audit) Run(ctx context.Context) (Findings, error) {
	if err := a.check(); err != nil {
		return Findings{}, fmt.Errorf("audit: %w", err)
	}
	a.Rounds = cmp.Or(a.Rounds, defaultRounds)
	if a.Base == nil {
		a.Base = http.DefaultTransport
	}
	run := &auditor{prober: prober{Audit: a, seen: map[fingerprint]int{}}}

	var findings Findings
	err := findings.add(ctx, []step{
		{"repeat", run.repeat},
		{"new key", run.newKey},
		{"concurrent duplicates", run.concurrentDuplicates},
		{"changed payload", run.changedPayload},
		{"abandoned request", run.abandonedRequest},
	})
	keyed := findings.failed() == nil
	if err == nil && keyed && a.Closes {
		err = findings.add(ctx, []step{
			{"record marker", run.recordMarker},
			{"close", run.closeUnsent},
			{"close of an old key", run.closeForgotten},
			{"close during a write", run.closeRace},
		})
	}
	if err != nil {
		return findings, err
	}
	findings.complete = true
	findings.Policy = run.fittingPolicy(keyed)
	findings.Policy.Key.Closable = a.Closes && findings.failed() == nil
	return findings, nil
}

type step struct {
	name  string
	check func(context.Context) (Check, error)
}

// add makes the checks in turn, and stops at the first that fails.
func (f *Findings) add(ctx context.Context, steps []step) error {
	for _, step := range steps {
		check, err := step.check(ctx)
		if err != nil {
			return fmt.Errorf("audit: %s: %w", step.name, err)
		}
		check.Name = step.name
		f.Checks = append(f.Checks, check)
		if check.Grade == Fail {
			break
		}
	}
	return nil
}

func (a Audit) check() error {
	switch {
	case a.Request == nil:
		return errors.New("the Request function is nil")
	case a.Effects == nil:
		return errors.New("the Effects function is nil")
	case a.Rounds < 0 || a.Rounds > maxRounds:
		return fmt.Errorf("the number of Rounds is %d, want 1 to %d", a.Rounds, maxRounds)
	case a.Key.Disabled || a.Key.InBody:
		return errors.New("the Key is Disabled or InBody, and only a key in a header can be audited")
	}
	return policy.Policy{Key: a.Key}.Validate()
}
