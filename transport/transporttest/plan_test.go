package transporttest_test

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type mix = map[transporttest.Fault]float64

var someFaults = mix{transporttest.Refuse(503): 0.3, transporttest.ApplyThenStatus(502): 0.1, transporttest.Refuse(429): 0}

// faultsByBody sends 300 requests twice each, under random keys, and returns
// the faults that each met.
func faultsByBody(t *testing.T, seed uint64, workers int) map[string][]transporttest.Fault {
	api := transporttest.Config{Plan: transporttest.Plan{Mix: someFaults, Seed: seed}, InMemory: true}.NewServer(t)
	base := api.Base()
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for n := w; n < 600; n += workers {
				send(base, http.MethodPost, api.URL, idempotencykey.New(), fmt.Sprint(n%300))
			}
		})
	}
	wg.Wait()
	met := map[string][]transporttest.Fault{}
	for _, a := range api.Arrivals() {
		met[a.Body] = append(met[a.Body], a.Fault)
	}
	return met
}

func TestMixDependsOnTheSeedAndNotOnScheduling(t *testing.T) {
	serial := faultsByBody(t, 1, 1)
	if !maps.EqualFunc(serial, faultsByBody(t, 1, 7), slices.Equal) {
		t.Error("seven workers met other faults than one")
	}
	if maps.EqualFunc(serial, faultsByBody(t, 2, 1), slices.Equal) {
		t.Error("another seed dealt the same faults")
	}

	shares, redrawn := mix{}, 0
	for _, faults := range serial {
		shares[faults[0]] += 1.0 / 600
		shares[faults[1]] += 1.0 / 600
		if faults[0] != faults[1] {
			redrawn++
		}
	}
	for f, want := range someFaults {
		if math.Abs(shares[f]-want) > want/3 {
			t.Errorf("%v has a share of %.3f, want about %v", f, shares[f], want)
		}
	}
	if redrawn < 100 {
		t.Errorf("only %d of 300 repeats met a different fault", redrawn)
	}
}

func TestServerAndInjectorDealTheSameFaults(t *testing.T) {
	plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.Refuse(400)}, Mix: someFaults, Seed: 7}
	faulty, sound := transporttest.Config{Plan: plan}.NewServer(t), transporttest.NewServer(t)
	base, in := faulty.Base(), inject(t, sound, plan)
	var statuses []int
	for n := range 12 {
		statuses = append(statuses, send(base, http.MethodPost, faulty.URL, "", fmt.Sprint(n)).status)
		if got := send(in, http.MethodPost, sound.URL, "", fmt.Sprint(n)).status; got != statuses[n] {
			t.Errorf("request %d: the injector gave %d, the server %d", n, got, statuses[n])
		}
	}
	// Users' tests rely on what a seed deals, so it may not change.
	if want := []int{400, 502, 201, 201, 503, 201, 503, 503, 201, 201, 201, 201}; !slices.Equal(statuses, want) {
		t.Errorf("seed 7 dealt %v, want %v", statuses, want)
	}
}

func TestSetPlanKeepsTheKeys(t *testing.T) {
	api := transporttest.NewServer(t)
	post(api, "k", "ten")
	for _, step := range []struct {
		plan   transporttest.Plan
		valid  bool
		status int
	}{
		{transporttest.Plan{Mix: mix{transporttest.Refuse(503): 1}}, true, 503},
		{script(transporttest.Refuse(0)), false, 503},
		{transporttest.Plan{}, true, 201},
	} {
		err := api.SetPlan(step.plan)
		if got := post(api, "k", "ten"); (err == nil) != step.valid || got.status != step.status || api.Applied() != 1 {
			t.Errorf("%+v: err %v, status %d, applied %d", step, err, got.status, api.Applied())
		}
	}
}

func TestBadPlanIsNamed(t *testing.T) {
	for want, plan := range map[string]transporttest.Plan{
		"status is 99, want 200 to 599": script(transporttest.Refuse(99)),
		"status is 600":                 {Mix: mix{transporttest.ApplyThenStatus(600): 0.1}},
		"can carry Retry-After":         script(transporttest.Drop.WithRetryAfter(time.Second)),
		"delay is negative":             script(transporttest.Slow(-1)),
		"share is 10, want 0 to 1":      {Mix: mix{transporttest.Drop: 10}},
		"share is NaN":                  {Mix: mix{transporttest.Drop: math.NaN()}},
		"add up to 1.2":                 {Mix: mix{transporttest.Drop: 0.6, transporttest.Hang: 0.6}},
	} {
		_, serverErr := transporttest.Config{Plan: plan}.Start()
		_, injectorErr := transporttest.NewInjector(nil, plan)
		for _, err := range []error{serverErr, injectorErr} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
	if _, err := (transporttest.Config{Plan: script(transporttest.FailToConnect)}).Start(); err == nil {
		t.Error("a server accepted FailToConnect")
	}
}
