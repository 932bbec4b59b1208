package transport_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var (
	sceneSeeds    = flag.Uint64("scenes", 0, "play every overload scene at its full length, with this many seeds")
	sceneFleet    = flag.Int("scenes.fleet", 50, "the processes in the larger layout")
	scenesWithout = flag.Bool("scenes.without", false, "play them without the adaptive limit, and only print the figures")
)

func adaptivePolicy() policy.Policy {
	p := policy.Keyed()
	p.Bulkhead.Adaptive = true
	return p
}

func mixedTimes(r *rand.Rand) time.Duration {
	return []time.Duration{5 * time.Millisecond, 500 * time.Millisecond}[r.IntN(10)/9]
}

// heavyTail has a mean of 50ms, and one request in a hundred takes over 300ms.
func heavyTail(r *rand.Rand) time.Duration {
	return time.Duration(math.Exp(r.NormFloat64()-0.5) * float64(50*time.Millisecond))
}

func aFifthCritical(ctx context.Context, r *rand.Rand, _ bool) (context.Context, bool) {
	if r.IntN(5) == 0 {
		return transport.Prioritize(ctx, policy.Critical), true
	}
	return ctx, false
}

// inTheSurge reports whether a call is one of those that take demand from 280 a second to 1,200.
func inTheSurge(r *rand.Rand, troubled bool) bool { return troubled && r.IntN(1200) >= 280 }

func aBackgroundSurge(ctx context.Context, r *rand.Rand, troubled bool) (context.Context, bool) {
	if inTheSurge(r, troubled) {
		return transport.Prioritize(ctx, policy.Background), false
	}
	return ctx, true
}

func oneTenantSurges(ctx context.Context, r *rand.Rand, troubled bool) (context.Context, bool) {
	tenant := r.IntN(10)
	if inTheSurge(r, troubled) {
		tenant = 0
	}
	return transport.ForTenant(ctx, fmt.Sprint("tenant-", tenant)), tenant != 0
}

const threeTimes = 1200.0 / 280

var overloadScenes = []struct {
	name   string
	scene  scene
	figure func(played) float64
	least  [2]float64 // for 1 process and for 50
	quick  bool       // it is also played in short, without the flag
	nimble bool       // the median success takes at most 350ms, and all is well a second after the end
}{
	{"surge", scene{demand: threeTimes}, played.ofBest, [2]float64{93, 93}, true, true},
	{"slowdown", scene{slower: 4}, played.ofBest, [2]float64{93, 85}, true, true},
	{"surge, 10s timeout", scene{demand: threeTimes, timeout: 10 * time.Second}, played.ofBest, [2]float64{98, 98}, false, false},
	{"slowdown, 10s timeout", scene{slower: 4, timeout: 10 * time.Second}, played.ofBest, [2]float64{98, 98}, false, false},
	{"shedding", scene{demand: threeTimes, shedsAt: 100 * time.Millisecond}, played.ofBest, [2]float64{85, 85}, false, false},
	{"healthy step", scene{workers: 1000, slower: 5}, played.fromTheStart, [2]float64{99.9, 99.9}, true, false},
	{"healthy mix", scene{workers: 1000, service: mixedTimes}, played.fromTheStart, [2]float64{99.9, 99.9}, true, false},
	{"blip", scene{failing: 1, lasts: 200 * time.Millisecond}, played.fromTheStart, [2]float64{99.9, 99.9}, true, false},
	{"flaky", scene{failing: 0.25}, played.fromTheStart, [2]float64{99.4, 99.4}, false, false},
	{"after an outage", scene{failing: 1, lasts: 10 * time.Second}, func(p played) float64 { return p.after(0) }, [2]float64{78, 85}, false, false},
	{"critical", scene{demand: threeTimes, class: aFifthCritical}, played.watched, [2]float64{99, 99}, false, false},
	{"quiet tenants", scene{demand: threeTimes, class: oneTenantSurges}, played.watched, [2]float64{99, 85}, false, false},
	{"background surge", scene{demand: threeTimes, class: aBackgroundSurge}, played.watched, [2]float64{99, 95}, false, false},

	{"short stall", scene{stalls: true, lasts: 200 * time.Millisecond}, played.fromTheStart, [2]float64{99.9, 99.9}, false, false},
	{"long stall", scene{stalls: true, lasts: 700 * time.Millisecond}, played.fromTheStart, [2]float64{85, 85}, false, false},
	{"mild surge", scene{demand: 1.7}, played.ofBest, [2]float64{93, 93}, false, false},
	{"mild slowdown", scene{slower: 2}, played.ofBest, [2]float64{93, 90}, false, false},
	{"surge of writes", scene{demand: threeTimes, writes: true}, played.ofBest, [2]float64{93, 93}, false, false},
	{"waiting callers", scene{workers: 10, callers: 400, writes: true, lasts: 20 * time.Second}, played.ofCapacity, [2]float64{90, 90}, true, false},
	{"waiting callers, cold start", scene{workers: 10, callers: 400, writes: true, lasts: 20 * time.Second, coldStart: true}, played.ofCapacity, [2]float64{90, 80}, true, false},
	{"waiting callers, retries", scene{workers: 10, callers: 400}, played.ofCapacity, [2]float64{90, 90}, false, false},
	{"long surge", scene{demand: 2.5, lasts: 3 * time.Minute}, played.ofBest, [2]float64{93, 93}, false, false},
	{"four workers", scene{workers: 4, demand: threeTimes}, played.ofBest, [2]float64{90, 70}, false, false},
	{"heavy tail", scene{demand: threeTimes, service: heavyTail}, played.ofBest, [2]float64{90, 85}, false, false},
	{"healthy heavy tail", scene{workers: 1000, service: heavyTail}, played.fromTheStart, [2]float64{99.9, 99.9}, false, false},
	{"healthy step near the target", scene{workers: 1000, slower: 7}, played.fromTheStart, [2]float64{99.9, 99.9}, true, false},
	{"healthy big step", scene{workers: 1000, slower: 12}, played.fromTheStart, [2]float64{99.9, 99.9}, true, false},
	{"healthy big step, little room", scene{workers: 250, slower: 12, writes: true}, played.fromTheStart, [2]float64{99, 99.9}, false, false},
	{"healthy big step, 10s timeout", scene{workers: 1000, slower: 12, timeout: 10 * time.Second}, played.fromTheStart, [2]float64{99.9, 99.9}, false, false},
	{"healthy big step, waiting callers", scene{workers: 1000, slower: 12, callers: 400}, played.fromTheStart, [2]float64{99.9, 99}, false, false},
	{"healthy step, heavy tail", scene{workers: 2000, slower: 20, service: heavyTail, timeout: 10 * time.Second}, played.fromTheStart, [2]float64{99.9, 99}, false, false},
	{"step past the timeout", scene{workers: 1000, slower: 15}, played.fromTheStart, [2]float64{95, 55}, false, false},
	{"healthy huge step", scene{workers: 2000, slower: 40, timeout: 10 * time.Second}, played.fromTheStart, [2]float64{99.9, 99}, false, false},
	{"shedding early", scene{demand: threeTimes, shedsAt: 25 * time.Millisecond}, played.ofBest, [2]float64{80, 75}, false, false},
	{"shedding late", scene{demand: threeTimes, shedsAt: 250 * time.Millisecond}, played.ofBest, [2]float64{85, 85}, false, false},
	{"eight times slower", scene{slower: 8}, played.ofBest, [2]float64{80, 35}, false, false},
	{"cold start", scene{coldStart: true, demand: threeTimes, timeout: 10 * time.Second}, played.ofBest, [2]float64{90, 90}, false, false},
	{"mostly failing", scene{failing: 0.6}, played.fromTheStart, [2]float64{40, 60}, false, false},
}

func TestTheAdaptiveLimitMeetsItsTargets(t *testing.T) {
	p := adaptivePolicy()
	p.Bulkhead.Adaptive = !*scenesWithout
	for _, c := range overloadScenes {
		slack := 0.0
		if *sceneSeeds == 0 {
			if !c.quick {
				continue
			}
			if c.scene.lasts == 0 {
				c.scene.lasts = 10 * time.Second
			}
			if !c.scene.coldStart {
				c.scene.calm = 7 * time.Second
			}
			if c.nimble {
				slack = 20 // the onset weighs three times as much
			}
		}
		for i, processes := range []int{1, *sceneFleet} {
			t.Run(fmt.Sprint(c.name, "/", processes), func(t *testing.T) {
				for seed := range max(*sceneSeeds, 1) {
					got := c.scene.play(t, p, processes, seed)
					t.Logf("%.1f%%, %v", c.figure(got), got)
					slow := c.nimble && slack == 0 && (got.median() > 350*time.Millisecond || got.after(time.Second) < 99)
					if !*scenesWithout && (c.figure(got) < c.least[i]-slack || slow) {
						t.Errorf("seed %d falls short of %v%%", seed, c.least[i]-slack)
					}
				}
			})
		}
	}
}
