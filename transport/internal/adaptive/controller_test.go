package adaptive_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/saferetry/saferetry/transport/internal/adaptive"
)

var request = adaptive.Request{Timeout: 1}

// healthy returns a controller that has seen answers of 50ms until second 10.
func healthy() *adaptive.Controller {
	c := new(adaptive.Controller)
	for now := 0.0; now < 10; now += 0.1 {
		f, _ := c.Admit(now, request)
		c.Done(now+0.05, f, adaptive.Answered)
	}
	return c
}

// backlog sends an attempt every 10ms from second 10, until one is refused.
func backlog(c *adaptive.Controller) (flights []adaptive.Flight, now float64) {
	for now = 10; now < 20; now += 0.01 {
		f, ok := c.Admit(now, request)
		if !ok {
			break
		}
		flights = append(flights, f)
	}
	return flights, now
}

func TestABacklogSetsALimitLongBeforeItTimesOut(t *testing.T) {
	c := healthy()
	if _, now := backlog(c); now < 10.25 || now > 10.3 || c.Limit() == 0 || !c.Unsure(now) {
		t.Errorf("at %v the limit is %v", now, c.Limit())
	}
}

func TestTheBacklogsAnswersTellAQueueFromASlowerServer(t *testing.T) {
	for _, c := range []struct {
		gap     float64 // between answers
		limited bool
	}{{0.01, false}, {0.03, true}} {
		controller := healthy()
		flights, _ := backlog(controller)
		for i, f := range flights {
			controller.Done(10.4+float64(i)*c.gap, f, adaptive.Answered)
		}
		if limited := controller.Limit() > 0; limited != c.limited {
			t.Errorf("%+v: the limit is %v", c, controller.Limit())
		}
	}
}

// send admits three attempts, 100ms apart.
func send(t *testing.T, c *adaptive.Controller, from float64) (flights [3]adaptive.Flight) {
	t.Helper()
	for i := range flights {
		var ok bool
		if flights[i], ok = c.Admit(from+float64(i)/10, request); !ok {
			t.Fatalf("attempt %d from second %v was refused", i, from)
		}
	}
	return flights
}

func TestAQuietProcessGivesASlowerServerTheBenefitOfTheDoubtOnce(t *testing.T) {
	c := healthy()
	for _, step := range []struct {
		from, takes float64
		limited     bool
	}{{10, 0.4, false}, {11, 1.1, true}} {
		flights := send(t, c, step.from)
		if _, ok := c.Admit(step.from+0.2+0.95*step.takes, request); ok {
			t.Fatalf("%+v: the backlog set no limit", step)
		}
		for i, f := range flights {
			c.Done(step.from+0.2+step.takes+float64(i)/10, f, adaptive.Answered)
		}
		if limited := c.Limit() > 0; limited != step.limited {
			t.Errorf("%+v: the limit is %v", step, c.Limit())
		}
	}
}

func TestAnAttemptThatTimedOutKeepsItsSlotWhileTheServerMayHaveIt(t *testing.T) {
	c := healthy()
	flights, _ := backlog(c)
	for _, f := range flights {
		c.Done(11.3, f, adaptive.Abandoned)
	}
	if _, ok := c.Admit(11.6, request); ok {
		t.Error("an attempt joined the queue behind those that timed out")
	}
	if _, ok := c.Admit(12.2, request); !ok {
		t.Error("their slots did not become free")
	}
}

func TestAnyHistoryLeavesASaneLimitThatIdlenessDrops(t *testing.T) {
	for seed := range uint64(200) {
		random, c, now := rand.New(rand.NewPCG(seed, 0)), new(adaptive.Controller), 0.0
		var flights []adaptive.Flight
		for range 500 {
			now += []float64{0, 0, 0.001, 0.05, 1}[random.IntN(2+int(seed%4))]
			r := adaptive.Request{Timeout: []float64{0, 0.02, 1, 3600}[random.IntN(4)], Priority: random.IntN(3) - 1, Tenant: random.Uint64()}
			if len(flights) > 0 && random.IntN(2) == 0 {
				c.Done(now, flights[0], adaptive.Result(random.IntN(4)))
				flights = flights[1:]
			} else if f, ok := c.Admit(now, r); ok {
				flights = append(flights, f)
			}
			if limit := c.Limit(); math.IsNaN(limit) || math.IsInf(limit, 0) || limit != 0 && limit < 0.1 {
				t.Fatalf("seed %d: the limit is %v", seed, limit)
			}
		}
		for _, f := range flights {
			c.Done(now, f, adaptive.Ignored)
		}
		if _, ok := c.Admit(now+60, request); !ok || c.Limit() != 0 {
			t.Fatalf("seed %d: after a quiet minute the limit is %v", seed, c.Limit())
		}
	}
}
