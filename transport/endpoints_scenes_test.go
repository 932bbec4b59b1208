package transport_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

var everyEndpointScene = flag.Bool("endpoint-scenes", false, "play every scene of five endpoints")

// fleetScene is 20s of trouble for some of five endpoints, which take 25 to 75ms
// over a request. Keyed writes arrive at random, 280 a second.
type fleetScene struct {
	sick    int // how many endpoints have the trouble
	trouble func(random *rand.Rand, usual time.Duration) (status int, takes time.Duration)
	timeout time.Duration
}

const (
	fleetSickFrom  = 5 * time.Second
	fleetSickUntil = fleetSickFrom + 20*time.Second
	fleetBackBy    = fleetSickUntil + 10*time.Second
	fleetEnd       = fleetBackBy + 3*time.Second
)

// fleetShares are percentages. The last two are of the requests that went to the first endpoint.
type fleetShares struct{ succeeded, whileSick, afterwards float64 }

func (s fleetScene) play(t *testing.T, processes int) (got fleetShares) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var sick, after, calls share
		start, service := time.Now(), rand.New(rand.NewPCG(1, 1))
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			index, now := int(req.URL.Host[1]-'0'), time.Since(start)
			status, takes := http.StatusOK, 25*time.Millisecond+time.Duration(service.Int64N(int64(50*time.Millisecond)))
			if now >= fleetSickFrom && now < fleetSickUntil {
				if sick.add(index == 0); index < s.sick {
					status, takes = s.trouble(service, takes)
				}
			} else if now >= fleetBackBy {
				after.add(index == 0)
			}
			mu.Unlock()
			select {
			case <-time.After(takes):
				return &http.Response{StatusCode: status, Body: http.NoBody}, nil
			case <-req.Context().Done():
				return nil, req.Context().Err()
			}
		})

		p, five := policy.Keyed(), make([]policy.Endpoint, 5)
		p.Timeout.Attempt = s.timeout
		for i := range five {
			five[i] = policy.Endpoint{Host: fmt.Sprintf("e%d.pay.test", i), KeyStore: "eu"}
		}
		fleet := make([]*transport.Transport, processes)
		for i := range fleet {
			fleet[i] = over(base, p, payAt(five...))
		}
		var running sync.WaitGroup
		for arrivals := rand.New(rand.NewPCG(1, 2)); time.Since(start) < fleetEnd; {
			rt := fleet[arrivals.IntN(processes)]
			running.Go(func() {
				outcome := transport.ReportOf(rt.RoundTrip(request(t.Context(), http.MethodPost, payURL, ""))).Outcome
				mu.Lock()
				defer mu.Unlock()
				calls.add(outcome == policy.Succeeded)
			})
			time.Sleep(time.Duration(arrivals.ExpFloat64() / 280 * float64(time.Second)))
		}
		running.Wait()
		got = fleetShares{calls.percent(), sick.percent(), after.percent()}
	})
	return got
}

type share struct{ some, all float64 }

func (s *share) add(counts bool) {
	if s.all++; counts {
		s.some++
	}
}

func (s *share) percent() float64 { return 100 * s.some / s.all }

func TestASickEndpointIsAvoidedAndGetsItsShareBack(t *testing.T) {
	refuses := func(*rand.Rand, time.Duration) (int, time.Duration) { return 503, time.Millisecond }
	hangs := func(*rand.Rand, time.Duration) (int, time.Duration) { return 200, time.Hour }
	slow := func(_ *rand.Rand, usual time.Duration) (int, time.Duration) { return 200, 10 * usual }
	for name, s := range map[string]fleetScene{
		"503":            {1, refuses, time.Second},
		"hangs":          {1, hangs, time.Second},
		"hangs for 10s":  {1, hangs, 10 * time.Second},
		"10 times slow":  {1, slow, time.Second},
		"three send 503": {3, refuses, time.Second},
	} {
		for processes, most := range map[int]float64{1: 1, 50: 5} {
			if !*everyEndpointScene && (processes == 1 || s.sick > 1 || s.timeout > time.Second) {
				continue
			}
			got := s.play(t, processes)
			t.Logf("%s, %d processes: %+.2f", name, processes, got)
			if got.succeeded < 99.9 || got.whileSick > most || got.afterwards < 15 {
				t.Errorf("%s, %d processes: %+.2f, want 99.9, at most %v, and about 20", name, processes, got, most)
			}
		}
	}
}

func TestTroubleThatAllEndpointsShareLeavesThemBalanced(t *testing.T) {
	for name, trouble := range map[string]func(*rand.Rand, time.Duration) (int, time.Duration){
		"a tenth fail": func(r *rand.Rand, usual time.Duration) (int, time.Duration) {
			return []int{503, 200}[min(r.IntN(10), 1)], usual
		},
		"5ms and 500ms": func(r *rand.Rand, _ time.Duration) (int, time.Duration) {
			return 200, []time.Duration{5 * time.Millisecond, 500 * time.Millisecond}[r.IntN(2)]
		},
	} {
		if !*everyEndpointScene && name != "a tenth fail" {
			continue
		}
		// The balancer draws lots, and an endpoint whose probes all fail by chance rests for most of one play.
		scene := fleetScene{5, trouble, time.Second}
		plays := []fleetShares{scene.play(t, 1), scene.play(t, 1), scene.play(t, 1)}
		slices.SortFunc(plays, func(a, b fleetShares) int { return cmp.Compare(a.whileSick, b.whileSick) })
		got := plays[1]
		t.Logf("%s: %+.2f", name, got)
		if got.succeeded < 99.9 || got.whileSick < 8 || got.whileSick > 35 {
			t.Errorf("%s: %+.2f, want 99.9 and about 20", name, got)
		}
	}
}
