package transporttest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
)

const (
	// maxWastedRounds is how many volleys in a row may prove nothing.
	maxWastedRounds = 3

	abandonRounds = 4

	// settlePatience is how long, beyond the time that a write takes, a key may
	// stay in progress.
	settlePatience = 2 * time.Second
)

// An auditor makes the checks of one run, and keeps the answers that shape the policy.
type auditor struct {
	prober
	first   write
	latency time.Duration // of a write that is applied

	toFirst, toRepeat, toChanged heard
	toDuplicates                 []heard
}

func (a *auditor) repeat(ctx context.Context) (Check, error) {
	if err := a.applyFirst(ctx); err != nil {
		return Check{}, err
	}
	answer, applied, err := a.settle(ctx, a.first)
	a.toRepeat = answer
	switch {
	case err != nil:
		return Check{}, err
	case applied > 0:
		return graded(Fail, "applied again under the same key: the server ignores keys")
	case answer.turnedAway():
		return Check{}, fmt.Errorf("the repeat was turned away with %d, which shows nothing about keys", answer.status)
	case !answer.succeeded():
		return graded(Warn, "not applied again, but answered %d, so a retry leaves a lost answer Unknown", answer.status)
	case answer.says(a.replayMarker()):
		return graded(Pass, "not applied again; answered %d with %s", answer.status, a.replayMarker())
	}
	return graded(Pass, "not applied again; answered %d with no replay marker", answer.status)
}

// applyFirst makes one plain write, to show that Request and Effects work.
func (a *auditor) applyFirst(ctx context.Context) (err error) {
	if _, err = a.count(ctx); err != nil {
		return err
	}
	if a.first, err = a.newWrite(); err != nil {
		return err
	}
	answer, applied, err := a.sendAndCount(ctx, a.first)
	a.toFirst, a.latency = answer, answer.took
	switch {
	case err != nil:
		return err
	case !a.toFirst.succeeded():
		return fmt.Errorf("the first write was answered %d: Request must give a write that succeeds", a.toFirst.status)
	case applied != 1:
		return fmt.Errorf("one write raised Effects by %d, want 1", applied)
	}
	return nil
}

// settle repeats w, as a retrying client would, until it succeeds or is replayed,
// or patience runs out. It returns the last answer and the effects since the last count.
func (a *auditor) settle(ctx context.Context, w write) (heard, int, error) {
	deadline := time.Now().Add(settlePatience + 2*a.latency)
	for wait := time.Millisecond; ; wait *= 2 {
		answer, err := a.send(ctx, w, nil)
		if err != nil {
			return heard{}, 0, err
		}
		a.toDuplicates = append(a.toDuplicates, answer)
		if answer.succeeded() || answer.says(a.replayMarker()) || !time.Now().Before(deadline) {
			applied, err := a.count(ctx)
			return answer, applied, err
		}
		pause(ctx, min(wait, time.Until(deadline)))
	}
}

// newKey is the control for repeat. Without it, a count that hides duplicates
// would pass a server that ignores keys.
func (a *auditor) newKey(ctx context.Context) (Check, error) {
	again := a.first
	again.key = idempotencykey.New()
	answer, applied, err := a.sendAndCount(ctx, again)
	switch {
	case err != nil:
		return Check{}, err
	case applied > 0:
		a.latency = min(a.latency, answer.took) // the first write also paid for the connection
		return graded(Pass, "the same payload was applied anew, so the key is what stops a repeat")
	case a.toRepeat.succeeded() && answer.status/100 == 4 && !answer.turnedAway():
		return graded(Pass, "the same payload was rejected with %d, so the key is what earns a replay", answer.status)
	}
	return Check{}, fmt.Errorf("the same payload under a new key was answered %d and had no effect either, "+
		"so the key is not shown to matter: make Effects count duplicates", answer.status)
}

func (a *auditor) concurrentDuplicates(ctx context.Context) (Check, error) {
	statuses := map[int]bool{}
	for rounds, wasted := 0, 0; rounds < a.Rounds; {
		w, err := a.newWrite()
		if err != nil {
			return Check{}, err
		}
		answers, together, sendErr := a.volley(ctx, w)
		applied, err := a.count(ctx)
		switch {
		case err != nil:
			return Check{}, err
		case applied > 1:
			return graded(Fail, "copies sent together were applied more than once: "+
				"the server checks the key and then acts, without a lock or a unique constraint")
		case sendErr != nil:
			return Check{}, sendErr
		case applied == 0 && slices.ContainsFunc(answers, heard.succeeded):
			return graded(Fail, "a copy was answered with success, but none was applied")
		}
		a.toDuplicates = append(a.toDuplicates, answers...)
		if why := whyNoEvidence(answers, together, applied); why == "" {
			rounds, wasted = rounds+1, 0
		} else if wasted++; wasted == maxWastedRounds {
			return Check{}, fmt.Errorf("%d rounds in a row proved nothing: %s", wasted, why)
		}
		for _, answer := range answers {
			if !answer.succeeded() {
				statuses[answer.status] = true
			}
		}
	}
	return graded(Pass, "%d writes, each sent %d times at once, were each applied once%s", a.Rounds, copies, listStatuses("; duplicates met ", statuses))
}

// whyNoEvidence returns "" if a volley put the server's locking to the test.
func whyNoEvidence(answers []heard, together bool, applied int) string {
	admitted := slices.DeleteFunc(slices.Clone(answers), heard.turnedAway)
	switch {
	case !together:
		return "Base sent the copies one at a time"
	case len(admitted) < 2:
		return fmt.Sprintf("copies were turned away with %d", answers[slices.IndexFunc(answers, heard.turnedAway)].status)
	case applied == 0:
		return fmt.Sprintf("no copy was applied, and one was answered %d", admitted[0].status)
	}
	return ""
}

func listStatuses(prefix string, statuses map[int]bool) string {
	if len(statuses) == 0 {
		return ""
	}
	var names []string
	for _, status := range slices.Sorted(maps.Keys(statuses)) {
		names = append(names, strconv.Itoa(status))
	}
	return prefix + strings.Join(names, " or ")
}

// changedPayload never fails: the chain repeats only the same bytes, so this
// matters when a key is derived and the payload is built afresh after a restart.
func (a *auditor) changedPayload(ctx context.Context) (Check, error) {
	changed, err := a.newWrite()
	if err != nil {
		return Check{}, err
	}
	changed.key = a.first.key
	answer, applied, err := a.sendAndCount(ctx, changed)
	a.toChanged = answer
	switch {
	case err != nil:
		return Check{}, err
	case applied > 0:
		return graded(Warn, "applied under a used key, so a write that is rebuilt with any difference is applied twice")
	case answer.succeeded():
		return graded(Warn, "answered %d but not applied, so a key reused by mistake loses a write in silence", answer.status)
	case answer.turnedAway():
		return graded(Warn, "turned away with %d, so it is not known whether payloads are compared", answer.status)
	}
	return graded(Pass, "rejected with %d", answer.status)
}

// abandonedRequest hangs up at points spread over the time that a write takes,
// as an attempt timeout does. It catches a server that saves the key with the
// request's context, after the effect.
func (a *auditor) abandonedRequest(ctx context.Context) (Check, error) {
	for round := range abandonRounds {
		w, err := a.newWrite()
		if err != nil {
			return Check{}, err
		}
		impatient, cancel := context.WithTimeout(ctx, a.latency*time.Duration(round+1)/(abandonRounds+1))
		_, _ = a.send(impatient, w, nil) // it is meant to fail, and the repeat shows what it did
		cancel()
		answer, applied, err := a.settleAfterHangingUp(ctx, w)
		switch {
		case err != nil:
			return Check{}, err
		case applied > 1:
			return graded(Fail, "applied twice when the client hung up and tried again: the key is not saved with the effect")
		case answer.succeeded() && applied == 0:
			return graded(Fail, "the retry was answered %d, but nothing was applied: the key is saved without the effect", answer.status)
		case !answer.succeeded() && a.toRepeat.succeeded():
			return graded(Warn, "not applied twice, but retries kept getting %d, so such a write stays Unknown", answer.status)
		}
	}
	return graded(Pass, "%d writes, each sent with a short timeout and then again, were not applied twice", abandonRounds)
}

// settleAfterHangingUp also counts what the abandoned request does after its
// repeat has been answered.
func (a *auditor) settleAfterHangingUp(ctx context.Context, w write) (heard, int, error) {
	answer, applied, err := a.settle(ctx, w)
	if err != nil {
		return heard{}, 0, err
	}
	pause(ctx, a.latency)
	late, err := a.count(ctx)
	return answer, applied + late, err
}
