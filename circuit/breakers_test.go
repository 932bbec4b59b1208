package circuit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
)

const host = "api.test"

func newBreakers(t *testing.T, s circuit.Settings) *circuit.Breakers {
	t.Helper()
	b, err := circuit.New(s)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func work(b *circuit.Breakers, took time.Duration, result circuit.Result) error {
	return b.Do(context.Background(), host, func() circuit.Result {
		time.Sleep(took)
		return result
	})
}

func TestWhenABreakerOpens(t *testing.T) {
	const never = 1000
	fail, well, ignore := circuit.Failure, circuit.Success, circuit.Ignored
	for name, c := range map[string]struct {
		settings circuit.Settings
		took     time.Duration
		cycle    []circuit.Result
		want     int // the work that runs
	}{
		"twenty in a row":           {circuit.Settings{}, 100 * time.Millisecond, []circuit.Result{fail}, 20},
		"that span a second":        {circuit.Settings{}, 10 * time.Millisecond, []circuit.Result{fail}, 100},
		"or four slow ones":         {circuit.Settings{}, 11 * time.Second, []circuit.Result{fail}, 4},
		"unless Failures is set":    {circuit.Settings{Failures: 50}, time.Minute, []circuit.Result{fail}, 50},
		"ignored work is no break":  {circuit.Settings{}, 100 * time.Millisecond, []circuit.Result{ignore, fail}, 40},
		"a success is":              {circuit.Settings{}, time.Second, []circuit.Result{fail, fail, fail, well}, never},
		"a ratio":                   {circuit.Settings{Ratio: 0.5}, 100 * time.Millisecond, []circuit.Result{fail, well, ignore}, 76},
		"below it":                  {circuit.Settings{Ratio: 0.5}, 100 * time.Millisecond, []circuit.Result{fail, well, well}, never},
		"too few within its window": {circuit.Settings{Ratio: 0.5}, time.Second, []circuit.Result{fail, well}, never},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, ran := newBreakers(t, c.settings), 0
			for ran < never && work(b, c.took, c.cycle[ran%len(c.cycle)]) == nil {
				ran++
			}
			if ran != c.want {
				t.Errorf("%s: opened after %d, want %d", name, ran, c.want)
			}
		})
	}
}

func TestABreakerRestsThenProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b *circuit.Breakers
		var heard []string
		b = newBreakers(t, circuit.Settings{Failures: 1, FailingFor: 1, OpenFor: time.Minute,
			OnChange: func(_ context.Context, host string, _, to circuit.State) {
				heard = append(heard, fmt.Sprint(to, " ", b.State(host))) // it may call back
			}})
		go func() { _ = work(b, time.Second, circuit.Success) }() // ends during the rest
		synctest.Wait()
		_ = work(b, 0, circuit.Failure)
		for _, probe := range []circuit.Result{circuit.Failure, circuit.Success} {
			time.Sleep(time.Minute - 1)
			if err := work(b, 0, probe); !errors.Is(err, circuit.ErrOpen) {
				t.Errorf("during the rest: %v", err)
			}
			time.Sleep(time.Nanosecond)
			if err := work(b, 0, probe); err != nil {
				t.Errorf("the probe: %v", err)
			}
		}
		if want := []string{"open open", "half-open half-open", "open open", "half-open half-open", "closed closed"}; !slices.Equal(heard, want) {
			t.Errorf("heard %q", heard)
		}
	})
}

func TestWorkInFlightCannotUndoAForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBreakers(t, circuit.Settings{Failures: 1})
		time.AfterFunc(time.Second, func() { b.Force(host, false) })
		_ = work(b, time.Minute, circuit.Failure)
		if got := b.State(host); got != circuit.ForcedClosed {
			t.Errorf("the breaker is %s", got)
		}
	})
}

func TestBadSettingsChangeNothing(t *testing.T) {
	b := newBreakers(t, circuit.Settings{Failures: 1, FailingFor: 1})
	err := b.Update(circuit.Settings{Ratio: 2})
	_ = work(b, 0, circuit.Failure)
	if err == nil || err.Error() != "breaker.ratio is 2, want 0 to 1" || b.State(host) != circuit.Open {
		t.Errorf("%v, and the breaker is %s", err, b.State(host))
	}
}

var onFirstFailure = circuit.Settings{Failures: 1, FailingFor: 1}

func TestWorkFromBeforeAnOutageDoesNotCountAfterIt(t *testing.T) {
	for name, c := range map[string]struct {
		result circuit.Result
		probed bool
		want   circuit.State
	}{
		"a success is no probe":           {circuit.Success, false, circuit.Open},
		"a failure does not open it anew": {circuit.Failure, true, circuit.Closed},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBreakers(t, onFirstFailure)
			go func() { _ = work(b, time.Minute, c.result) }()
			_ = work(b, time.Second, circuit.Failure)
			time.Sleep(10 * time.Second)
			if c.probed {
				_ = work(b, 0, circuit.Success)
			}
			time.Sleep(time.Minute)
			if got := b.State(host); got != c.want {
				t.Errorf("%s: %s, want %s", name, got, c.want)
			}
		})
	}
}

func TestASuccessEndsARunOfFailuresHoweverLateItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBreakers(t, circuit.Settings{Failures: 2})
		_ = work(b, 0, circuit.Failure)
		_ = work(b, time.Hour, circuit.Success)
		_ = work(b, 0, circuit.Failure)
		if got := b.State(host); got != circuit.Closed {
			t.Errorf("it is %s", got)
		}
	})
}

func TestAPanicCountsAsAFailure(t *testing.T) {
	b := newBreakers(t, onFirstFailure)
	defer func() {
		if value := recover(); value != "broken" || b.State(host) != circuit.Open {
			t.Errorf("recovered %v, and the breaker is %s", value, b.State(host))
		}
	}()
	_ = b.Do(t.Context(), host, func() circuit.Result { panic("broken") })
}
