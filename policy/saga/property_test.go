package saga_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var seeds = flag.Uint64("seeds", 400, "how many random sagas to run")

// TestRandomSagasEndWholeOrUndone drives sagas through faults, crashes and
// cancellation. A person answers each halt truthfully.
func TestRandomSagasEndWholeOrUndone(t *testing.T) {
	endings := map[string]int{}
	for seed := range *seeds {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			api, s := randomShop(t, random)
			rep := driveRandomly(t, api, s, random)
			time.Sleep(time.Hour) // for any request that is still on its way

			ledger := api.ledger()
			applied := strings.Join(strings.Fields(regexp.MustCompile(`\(\w+\)|\w+\?`).ReplaceAllString(ledger, "")), " ")
			allowed := map[saga.Status][]string{
				saga.Completed:   {"pay reserve ship"},
				saga.Compensated: {"", "pay refund", "pay reserve release refund"},
			}
			if !slices.Contains(allowed[rep.Status], applied) {
				t.Fatalf("seed %d: the ledger is %q\n%v", seed, ledger, rep)
			}
			endings[applied]++
		})
	}
	if len(endings) != 4 {
		t.Errorf("the seeds reached only these endings: %v", endings)
	}
}

func randomShop(t *testing.T, random *rand.Rand) (*shop, *saga.Saga[order]) {
	api := newShop(t, random.IntN(2) == 0)
	api.setChainAttempts(1 + random.IntN(3))
	mix := map[fault]float64{}
	for _, f := range []fault{
		lost, dropped, busy, rejected, down, transporttest.Hang, transporttest.ApplyThenHang, transporttest.ApplyThenTruncate,
		transporttest.ApplyThenStatus(502), transporttest.Slow(40 * time.Second),
	} {
		mix[f] = random.Float64() / 10
	}
	if err := api.SetPlan(transporttest.Plan{Mix: mix, Seed: random.Uint64()}); err != nil {
		t.Fatal(err)
	}
	options := changes{inquiries, settling, deadline(time.Duration(1+random.IntN(60)) * time.Second)}
	options = slices.DeleteFunc(options, func(func(*shop, *config)) bool { return random.IntN(3) == 0 })
	return api, define(t, api.checkout(options...))
}

func driveRandomly(t *testing.T, api *shop, s *saga.Saga[order], random *rand.Rand) report {
	state := start(t, s)
	for range 500 {
		if state = stored(t, state); random.IntN(30) == 0 {
			state = state.Cancel()
		}
		rep := s.Report(state)
		if rep.Halt != nil {
			state = answerTruthfully(t, api, s, rep, random)
			continue
		}
		if !rep.Status.Active() {
			return rep
		}
		time.Sleep(time.Until(state.Due()))
		claim := state.Interrupted(time.Now())
		switch random.IntN(8) {
		case 0: // killed before the run
			state = claim
		case 1: // killed after it
			s.Advance(t.Context(), state, time.Now())
			state = claim
		default:
			state = s.Advance(t.Context(), state, time.Now())
		}
	}
	t.Fatalf("it does not end: %v", s.Report(state))
	return report{}
}

func answerTruthfully(t *testing.T, api *shop, s *saga.Saga[order], rep report, random *rand.Rand) saga.State {
	a := answer{Halt: rep.Halt.Number}
	if random.IntN(4) > 0 {
		time.Sleep(2 * time.Minute)
		if a.Finding = api.truth(rep.Halt.Operation.Key); a.Finding == saga.NotFound && random.IntN(2) == 0 {
			a.Finding = saga.Failed
		}
	}
	a.Cancel = random.IntN(6) == 0 && rep.Halt.Operation.Step != "ship" // which has no undo
	a.Note = fmt.Sprint(a.Finding)
	state, err := s.Resolve(rep.State, a, time.Now())
	if err != nil {
		t.Fatalf("%v\n%v\n%s", err, rep, api.ledger())
	}
	return state
}
