package balance_test

import (
	"slices"
	"testing"
	"time"

	"github.com/saferetry/saferetry/transport/internal/balance"
)

type member = balance.Member[int]

// bench makes one attempt at a time. Members answer in 10ms unless results says otherwise.
type bench struct {
	balance.Group[int]
	now     time.Duration
	results map[int]balance.Result
}

var failure = balance.Result{Kind: balance.Failed}

func newBench(members int) *bench {
	b := &bench{results: map[int]balance.Result{}}
	for i := range members {
		b.Members = append(b.Members, &member{Value: i})
	}
	return b
}

func untried(*member) balance.Standing { return balance.Untried }

// run returns when each member was picked.
func (b *bench) run(span, every time.Duration) map[int][]time.Duration {
	picked := map[int][]time.Duration{}
	for end := b.now + span; b.now < end; b.now += every {
		pass, _ := b.Pick(b.now, true, untried)
		r, set := b.results[pass.Member.Value]
		if !set {
			r = balance.Result{Kind: balance.Answered, Took: 10 * time.Millisecond}
		}
		b.Done(b.now, pass, r)
		picked[pass.Member.Value] = append(picked[pass.Member.Value], b.now)
	}
	return picked
}

func TestAFailingMemberRestsLongerEachTime(t *testing.T) {
	b := newBench(2)
	b.results[0] = failure
	picked := b.run(30*time.Second, 10*time.Millisecond)[0]
	var rests []time.Duration
	for i := range picked[1:] {
		rests = append(rests, (picked[i+1]-picked[i])/time.Second)
	}
	if !slices.Equal(rests, []time.Duration{1, 2, 4, 8, 8}) {
		t.Errorf("it rested for %d seconds", rests)
	}
}

func TestARareCallerDoesNotProbeEachTime(t *testing.T) {
	for _, r := range []balance.Result{failure, {Kind: balance.Answered, Took: time.Second}} {
		b := newBench(2)
		b.results[0] = r
		if picked := len(b.run(10_000*time.Minute, time.Minute)[0]); picked < 500 || picked > 1500 {
			t.Errorf("%+v: it got %d of 10,000 attempts", r, picked)
		}
	}
}

func TestMembersThatAreAllDownShareTheAttemptsAndComeBackTogether(t *testing.T) {
	b := newBench(3)
	b.results = map[int]balance.Result{0: failure, 1: failure, 2: failure}
	for _, span := range []time.Duration{20 * time.Second, time.Second} {
		picked := b.run(span, time.Millisecond)
		for i := range 3 {
			if got, fair := len(picked[i]), int(span/time.Millisecond/3); got < fair*2/3 {
				t.Errorf("member %d got %d attempts, want about %d", i, got, fair)
			}
		}
		clear(b.results)
	}
}

func TestAttemptsThatFailTogetherCountOnce(t *testing.T) {
	b := newBench(1)
	var passes []balance.Pass[int]
	for range 5 {
		pass, _ := b.Pick(0, true, untried)
		passes = append(passes, pass)
	}
	for _, pass := range passes {
		if b.Done(time.Second, pass, failure) {
			t.Fatal("one blip took the member down")
		}
	}
	if pass, _ := b.Pick(time.Second, true, untried); !b.Done(time.Second, pass, failure) {
		t.Error("a later failure did not take it down")
	}
}

func TestAMemberWhoseCallersAllLeaveCountsAsSlow(t *testing.T) {
	b := newBench(2)
	b.results[0] = balance.Result{Kind: balance.Abandoned, Took: 200 * time.Millisecond}
	if picked := len(b.run(10*time.Second, 10*time.Millisecond)[0]); picked > 10 {
		t.Errorf("it got %d of 1000 attempts", picked)
	}
}

func TestOnlyExclusionBarsAMember(t *testing.T) {
	b := newBench(1)
	b.results[0] = balance.Result{Kind: balance.Failed, RetryAfter: time.Hour}
	b.run(time.Second, time.Second)
	if _, ok := b.Pick(b.now, false, func(*member) balance.Standing { return balance.Tried }); !ok || b.HasFresh(b.now, untried) {
		t.Errorf("a member that is down was picked: %v, and is fresh: %v", ok, b.HasFresh(b.now, untried))
	}
	if _, ok := b.Pick(b.now, true, func(*member) balance.Standing { return balance.Excluded }); ok {
		t.Error("an excluded member was picked")
	}
}
