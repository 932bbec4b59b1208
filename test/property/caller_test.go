package property_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

const givenKey = "order-9"

// verdict is a report, and how far things had gone when it was made.
type verdict struct {
	policy.Report
	From    string
	Calls   int  // RoundTrips begun
	Effects int  // at the downstream
	Lost    bool // http.Client replaced the error that carried the report
}

// run is one scenario being played.
type run struct {
	*scenario
	api    *downstream
	bodies *bodies
	client *http.Client

	calls, requests, runs atomic.Int32
	changedRequest        atomic.Bool
	ranAfterSuccess       bool

	mu       sync.Mutex
	verdicts []verdict // the last is the one that the caller acts on
}

func play(s *scenario, path string) *run {
	r := &run{scenario: s, bodies: &bodies{path: path}}
	r.api = &downstream{kind: s.Downstream, wantBody: s.Body.content(), script: s.Faults, records: map[string]int{}}
	if s.AppliedBefore {
		r.api.effects, r.api.records[homeHost+" "+givenKey] = 1, http.StatusCreated
	}
	network := connect(s, r.api)
	defer network.stop()
	r.client = &http.Client{Transport: r.numbering(s.assemble(network.base(s.Base)))}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	switch s.Cancellation {
	case byCancel:
		defer time.AfterFunc(s.CancelAfter, cancel).Stop()
	case byDeadline:
		ctx, cancel = context.WithTimeout(ctx, s.CancelAfter)
		defer cancel()
	case byClientTimeout:
		r.client.Timeout = s.CancelAfter
	}
	r.operate(ctx)
	time.Sleep(24 * time.Hour) // whatever is still on its way lands
	return r
}

// numbering marks each RoundTrip, so that the ledger can tell them apart.
func (r *run) numbering(chain http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set(callHeader, strconv.Itoa(int(r.calls.Add(1))))
		header, url, body, canRewind := req.Header.Clone(), *req.URL, req.Body, req.GetBody != nil
		resp, err := chain.RoundTrip(req)
		if !reflect.DeepEqual(header, req.Header) || url != *req.URL || body != req.Body || canRewind != (req.GetBody != nil) {
			r.changedRequest.Store(true)
		}
		return resp, err
	})
}

func (r *run) operate(ctx context.Context) {
	var op *policy.Operation
	switch {
	case r.Scope == resumed:
		ctx, op = policy.Resume(ctx, givenKey)
	case r.Scope == begun && r.Key == operationKey:
		ctx, op = policy.Begin(ctx, givenKey)
	case r.Scope == begun:
		ctx, op = policy.Begin(ctx, "")
	}
	var err error
	if r.Do == nil {
		err = r.loop(ctx)
	} else {
		err = r.underDo(ctx)
		r.note(verdict{From: "Do", Report: policy.Report{Outcome: policy.OutcomeOf(err), Cause: err}})
	}
	if op != nil {
		r.note(verdict{From: "the operation", Report: op.Report(err)})
	}
}

func (r *run) underDo(ctx context.Context) error {
	succeeded := false
	_, err := policy.Do(ctx, r.policy(), func(ctx context.Context) (none struct{}, _ error) {
		r.ranAfterSuccess = r.ranAfterSuccess || succeeded
		step := r.Do[min(int(r.runs.Add(1)), len(r.Do))-1]
		if step == failBefore {
			return none, policy.Mark(errors.New("no token"), policy.Transient)
		}
		err := r.loop(ctx)
		succeeded = err == nil && !r.isRead()
		switch {
		case step == failAfter:
			return none, policy.Mark(errors.New("a later read failed"), policy.Transient)
		case step == hideFailure:
			return none, nil
		case step == flattenError && err != nil:
			return none, errors.New("the SDK's own error")
		}
		return none, err
	})
	return err
}

func (r *run) loop(ctx context.Context) (err error) {
	if r.Loop == together {
		errs := make([]error, r.Calls)
		var calls sync.WaitGroup
		for i := range errs {
			calls.Go(func() { errs[i] = r.call(ctx) })
		}
		calls.Wait()
		return errs[0]
	}
	for range r.Calls {
		if err = r.call(ctx); err == nil && r.Loop != blindly {
			break
		}
	}
	return err
}

func (r *run) call(ctx context.Context) error {
	req, _ := http.NewRequestWithContext(ctx, r.Method, "http://"+homeHost+"/charges?expand=card", nil)
	r.bodies.attach(req, r.Body)
	switch n := int(r.requests.Add(1)); {
	case r.isRead():
	case r.Key == headerKey:
		req.Header.Set("Idempotency-Key", givenKey)
	case r.Key == freshKeys:
		req.Header.Set("Idempotency-Key", "sdk-"+strconv.Itoa(n))
	}
	resp, err := r.client.Do(req)
	rep := transport.ReportOf(resp, err)
	_, carried := errors.AsType[*policy.Error](err)
	r.note(verdict{From: "a call", Report: rep, Lost: resp == nil && !carried})
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
	return rep.Err()
}

func (r *run) note(v verdict) {
	v.Calls, v.Effects = int(r.calls.Load()), r.api.applied()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verdicts = append(r.verdicts, v)
}
