package safety_test

import (
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

func TestWhatFollowsAnAttempt(t *testing.T) {
	for want, s := range map[safety.Step]safety.Situation{
		safety.Done:       {Outcome: safety.Succeeded, Refusal: safety.Unprotected},
		safety.Hopeless:   {Outcome: safety.Permanent, Max: 4, TimeLeft: time.Hour},
		safety.Unsafe:     {Refusal: safety.Expired, Max: 4, TimeLeft: time.Hour},
		safety.NoAttempts: {Outcome: safety.Transient, Attempts: 4, Max: 4, TimeLeft: time.Hour},
		safety.NoTime:     {Outcome: safety.Transient, Max: 4, Wait: time.Hour, TimeLeft: time.Hour},
		safety.Again:      {Attempts: 3, Max: 4, Wait: time.Second, TimeLeft: time.Hour},
	} {
		if got := safety.Next(s); got != want {
			t.Errorf("%+v: got step %d, want %d", s, got, want)
		}
	}
}

func TestFailedIsBelievedOnlyIfNothingWasSentSinceTheLookupBegan(t *testing.T) {
	ended := time.Unix(1000, 0)
	doubt := safety.Resume(safety.Memory{}, ended)
	flying, _ := doubt.Admit(safety.Attempt{Protection: safety.Protection{Basis: safety.Method}, Now: ended})
	for name, c := range map[string]struct {
		state safety.State
		asked time.Time
		want  bool
	}{
		"afterwards":         {doubt, ended, true},
		"before it ended":    {doubt, ended.Add(-1), false},
		"with one in flight": {flying, ended, false},
	} {
		if next, believed := c.state.Find(safety.Failed, c.asked, 0); believed != c.want || next.AtRisk() == c.want {
			t.Errorf("%s: believed %t, at risk %t", name, believed, next.AtRisk())
		}
	}
}
