package saga_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

// afterOneRun makes a saga's first run, which may end in a crash, and then takes it as far as it goes.
func afterOneRun(t *testing.T, pay action, crashes bool) report {
	s := define(t, config{Name: "checkout", Steps: []saga.Step[order]{{Name: "pay", Do: pay, Policy: policy.Keyed()}}})
	if crashes {
		return resume(t, s, crash(t, s, start(t, s), true))
	}
	return resume(t, s, stored(t, s.Advance(t.Context(), start(t, s), time.Now())))
}

func TestAStepInDoubtKeepsToTheProviderThatItsDoNamed(t *testing.T) {
	for second, want := range map[string]saga.Status{"primary": saga.Completed, "standby": saga.Halted} {
		for _, crashes := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				provider, charged := "primary", map[string]bool{}
				rep := afterOneRun(t, func(ctx context.Context, _ *order) error {
					p := policy.Policy{Keyed: true, Key: policy.Key{Store: provider}, Retry: policy.Retries{MaxAttempts: 1}}
					_, err := policy.Do(ctx, p, func(ctx context.Context) (_ int, err error) {
						if len(charged) == 0 {
							err = io.ErrUnexpectedEOF
						}
						charged[provider+policy.KeyOf(ctx)] = true
						return 0, err
					})
					provider = second
					return err
				}, crashes)
				if len(charged) != 1 || rep.Status != want {
					t.Errorf("then %s, crash %t: %d charges, %v", second, crashes, len(charged), rep)
				}
			})
		}
	}
}

// keysByPath is an API that keeps the keys of each path apart, and loses its first answer.
type keysByPath struct{ applied []string }

func (k *keysByPath) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	if len(k.applied) == 0 {
		resp.StatusCode = http.StatusGatewayTimeout
	}
	if write := req.URL.Path + " " + req.Header.Get("Idempotency-Key"); !slices.Contains(k.applied, write) {
		k.applied = append(k.applied, write)
	}
	return resp, nil
}

func TestAStepInDoubtKeepsToItsPath(t *testing.T) {
	for second, want := range map[string]saga.Status{"/v1/charges": saga.Completed, "/v2/charges": saga.Halted} {
		for _, crashes := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				api, path := new(keysByPath), "/v1/charges"
				rt := transport.MustNew(policy.Policy{Keyed: true, Retry: policy.Retries{MaxAttempts: 1}}, transport.WithBase(api))
				rep := afterOneRun(t, func(ctx context.Context, _ *order) error {
					req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://pay.test"+path, nil)
					path = second
					resp, err := rt.RoundTrip(req)
					if err != nil {
						return err
					}
					return resp.Body.Close()
				}, crashes)
				if len(api.applied) != 1 || rep.Status != want {
					t.Errorf("then %s, crash %t: applied %q, %v", second, crashes, api.applied, rep)
				}
			})
		}
	}
}

func TestAKeyedStepsInquiryWaitsForItsClientsSettleAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lands time.Time
		p := policy.Policy{Keyed: true, Retry: policy.Retries{MaxAttempts: 1}, Timeout: policy.Timeouts{Settle: time.Minute}}
		rt := transport.MustNew(p, transport.WithBase(new(slowQueue)))
		s := define(t, config{Name: "checkout", Steps: []saga.Step[order]{{
			Name: "pay", Policy: policy.Keyed(), Settle: time.Second,
			Do: func(ctx context.Context, _ *order) error {
				lands = time.Now().Add(50 * time.Second)
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://pay.test/charges", nil)
				resp, err := rt.RoundTrip(req)
				if err != nil {
					return err
				}
				return resp.Body.Close()
			},
			Inquire: func(context.Context, *order) (saga.Finding, error) {
				if time.Now().Before(lands) {
					return saga.NotFound, nil
				}
				return saga.Applied, nil
			},
		}}})
		state := crash(t, s, start(t, s), true)
		time.Sleep(20 * time.Second)
		if rep := resume(t, s, state.Cancel()); rep.Status == saga.Compensated {
			t.Errorf("the charge lands, and %v", rep)
		}
	})
}

func TestAnUndoWaitsForTheClientsSettleAfterACrashInAKeyedStep(t *testing.T) {
	for _, byPerson := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var lands, undone time.Time
			p := policy.Policy{Keyed: true, Retry: policy.Retries{MaxAttempts: 1}, Timeout: policy.Timeouts{Settle: time.Minute}}
			rt := transport.MustNew(p, transport.WithBase(new(slowQueue)))
			hold := saga.Step[order]{
				Name: "hold", Policy: policy.Policy{Keyed: true, Retry: policy.Retries{MaxAttempts: 1}},
				Do: func(ctx context.Context, _ *order) error {
					lands = time.Now().Add(50 * time.Second) // a copy of the PUT may be this late
					req, _ := http.NewRequestWithContext(ctx, http.MethodPut, "http://stock.test/holds/9", nil)
					resp, err := rt.RoundTrip(req)
					if err != nil {
						return err
					}
					return resp.Body.Close()
				},
				Undo: func(context.Context, *order) error { undone = time.Now(); return nil },
			}
			if !byPerson {
				hold.Inquire = func(context.Context, *order) (saga.Finding, error) { return saga.Applied, nil }
			}
			ship := saga.Step[order]{Name: "ship", Do: func(context.Context, *order) error { return nil }}
			s := define(t, config{Name: "checkout", Steps: []saga.Step[order]{hold, ship}})
			rep := resume(t, s, crash(t, s, start(t, s), true).Cancel())
			if byPerson {
				rep = resolve(t, s, rep, answer{Finding: saga.Applied, Cancel: true})
			}
			if rep.Status != saga.Compensated || undone.Before(lands) {
				t.Errorf("by a person %t: undone %v before the PUT may land, %v", byPerson, lands.Sub(undone), rep)
			}
		})
	}
}
