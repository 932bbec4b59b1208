package transport_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// jobAnswer is one answer of a server that works in the background.
type jobAnswer struct {
	status int
	body   string
	header []string
}

const cutShort = "(the connection breaks)"

// jobServer gives its answers in turn, and repeats the last.
type jobServer struct {
	answers       []jobAnswer
	writes, polls []*http.Request
}

func (s *jobServer) RoundTrip(req *http.Request) (*http.Response, error) {
	a := s.answers[min(len(s.writes)+len(s.polls), len(s.answers)-1)]
	if req.Method == http.MethodGet {
		s.polls = append(s.polls, req)
	} else {
		s.writes = append(s.writes, req)
	}
	resp := reply(a.status, a.header...)
	if resp.Body = io.NopCloser(strings.NewReader(a.body)); a.body == cutShort {
		resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	return resp, nil
}

var (
	atMonitor  = jobAnswer{202, "accepted", []string{"Operation-Location", "http://api.test/jobs/1", "Location", "/charges/1"}}
	atLocation = jobAnswer{202, "accepted", []string{"Location", "/jobs/1"}}
)

func jobIs(word string) jobAnswer { return jobAnswer{200, `{"id":{},"status":"` + word + `"}`, nil} }

func following(p policy.Policy) policy.Policy {
	p.Answers.FollowAccepted = true
	return p
}

func TestAJobIsFollowedToItsEnd(t *testing.T) {
	for name, c := range map[string]struct {
		answers []jobAnswer
		outcome policy.Outcome
	}{
		"it succeeds":                   {[]jobAnswer{atMonitor, jobIs("NotStarted"), jobIs("Running"), jobIs("Succeeded")}, policy.Succeeded},
		"it fails":                      {[]jobAnswer{atMonitor, jobIs("Running"), jobIs("Failed")}, policy.Permanent},
		"it is cancelled":               {[]jobAnswer{atMonitor, jobIs("Canceled")}, policy.Permanent},
		"it runs on":                    {[]jobAnswer{atMonitor, jobIs("Running")}, policy.Unknown},
		"its status is strange":         {[]jobAnswer{atMonitor, jobIs("Archived")}, policy.Unknown},
		"a location is done":            {[]jobAnswer{atLocation, {202, "", nil}, {200, "receipt", nil}}, policy.Succeeded},
		"a location says that it runs":  {[]jobAnswer{atLocation, jobIs("in_progress"), jobIs("processing"), jobIs("failed")}, policy.Permanent},
		"a location is half done":       {[]jobAnswer{atLocation, jobIs("partially_succeeded")}, policy.Unknown},
		"a location leads on":           {[]jobAnswer{atLocation, {303, "", []string{"Location", "/charges/1"}}, {200, "receipt", nil}}, policy.Succeeded},
		"a location leads to a login":   {[]jobAnswer{atLocation, {302, "", []string{"Location", "/login"}}}, policy.Unknown},
		"a 200 only wraps a failure":    {[]jobAnswer{atLocation, {200, `{"statusCode":200,"body":"{\"status\":\"FAILED\"}"}`, nil}}, policy.Unknown},
		"polls fail for a while":        {[]jobAnswer{atMonitor, {404, "", nil}, {503, "", nil}, jobIs("Succeeded")}, policy.Succeeded},
		"polls are refused":             {[]jobAnswer{atLocation, {403, `{"status":"failed"}`, nil}}, policy.Unknown},
		"a poll's answer breaks off":    {[]jobAnswer{atLocation, {200, cutShort, nil}}, policy.Unknown},
		"no job is named":               {[]jobAnswer{{202, "accepted", nil}, jobIs("Succeeded")}, policy.Unknown},
		"the job is at some other host": {[]jobAnswer{{202, "accepted", []string{"Location", "http://other.test/1"}}, jobIs("Succeeded")}, policy.Unknown},
	} {
		for _, p := range []policy.Policy{policy.Unkeyed(), policy.Inbox()} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s, final := &jobServer{answers: c.answers}, c.answers[len(c.answers)-1].body
					e := callThrough(over(s, following(p)), request(t.Context(), http.MethodPost, apiURL, "order 9"))
					e.want(t, c.outcome, 1)
					if failed, ok := errors.AsType[*policy.Error](e.err); ok && failed.Response != nil {
						body, _ := io.ReadAll(failed.Response.Body)
						e.body = string(body)
					}
					if c.outcome == policy.Unknown {
						e.wantReason(t, policy.ReasonAccepted)
						final = "accepted"
					}
					if e.body != final || (e.err != nil) != (c.outcome == policy.Permanent) || len(s.writes) != 1 {
						t.Errorf("got %q and %v after %d writes, want %q after one", e.body, e.err, len(s.writes), final)
					}
				})
			})
		}
	}
}

func TestA202IsASuccessUnlessThePolicyFollowsIt(t *testing.T) {
	s := &jobServer{answers: []jobAnswer{atMonitor, jobIs("Failed")}}
	callThrough(over(s, policy.Keyed()), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
}

func TestAPollHasTheCallersCredentialsAndObeysRetryAfter(t *testing.T) {
	passing := func(next http.RoundTripper) http.RoundTripper { return baseFunc(next.RoundTrip) }
	for _, options := range [][]transport.Option{nil, {transport.WithCallLayers(passing), transport.WithAttemptLayers(passing)}} {
		synctest.Test(t, func(t *testing.T) {
			first := jobAnswer{202, "", []string{"Location", "/jobs/1?v=2", "Retry-After", "7"}}
			s, began := &jobServer{answers: []jobAnswer{first, {202, "", []string{"Retry-After", "5"}}, {204, "", nil}}}, time.Now()
			p := following(policy.Keyed())
			p.Bulkhead.MaxInFlight = 1
			ctx, op := policy.Begin(t.Context(), "")
			req := request(ctx, http.MethodPost, apiURL, "order 9")
			req.Header = http.Header{"Authorization": {"Bearer t"}, "Content-Type": {"text/plain"}, "If-Match": {"1"}, "Idempotency-Key": {"k"}}

			rep := op.Report(callThrough(over(s, p, options...), req).err)

			if took := time.Since(began); rep.Outcome != policy.Succeeded || len(s.polls) != 2 || took < 12*time.Second {
				t.Fatalf("%+v after %d polls in %v", rep, len(s.polls), took)
			}
			if poll := s.polls[1]; poll.URL.String() != "http://api.test/jobs/1?v=2" || len(poll.Header) != 2 || poll.Header.Get("Authorization") != "Bearer t" || poll.Header.Get("Cache-Control") != "no-cache" {
				t.Errorf("polled %v with %v", poll.URL, poll.Header)
			}
		})
	}
}

func TestAFailedJobSpeaksForEarlierAttemptsOnlyUnderAKey(t *testing.T) {
	for method, outcome := range map[string]policy.Outcome{http.MethodPost: policy.Permanent, http.MethodPut: policy.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{{502, "", nil}, atMonitor, jobIs("Failed")}}
			callThrough(over(s, following(policy.Keyed())), request(t.Context(), method, apiURL, "order 9")).want(t, outcome, 2)
		})
	}
}

func TestAJobThatACloseRevealsIsFollowed(t *testing.T) {
	for _, declared := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{{502, "", nil}, atMonitor, jobIs("Failed")}}
			ctx, op := policy.Begin(t.Context(), "")
			if !declared {
				ctx = t.Context()
			}
			rep := callThrough(over(s, following(inboxWithAttempts(1))), request(ctx, http.MethodPost, apiURL, "order 9")).Report
			if declared {
				rep = op.GiveUp(ctx)
			}
			if rep.Outcome != policy.Permanent || len(s.writes) != 2 || len(s.polls) != 1 {
				t.Errorf("%+v after %d writes and %d polls", rep, len(s.writes), len(s.polls))
			}
		})
	}
}

func TestAJobThatOutlastsItsCallCanBeSettledLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &jobServer{answers: []jobAnswer{atMonitor, jobIs("Running")}}
		ctx, op := policy.Begin(t.Context(), "")
		callThrough(over(s, following(policy.Unkeyed())), request(ctx, http.MethodPost, apiURL, "order 9")).want(t, policy.Unknown, 1)
		if err := op.Settle(policy.Failed); err != nil || op.Report(nil).Outcome != policy.Permanent {
			t.Errorf("%v, %+v", err, op.Report(nil))
		}
	})
}

// The job's first try has failed, and so will its last: nothing is ever applied.
func TestAJobThatWillBeRetriedHasNotSucceeded(t *testing.T) {
	for _, body := range []string{
		`{"status":"success","data":{"id":1,"will_retry":true}}`,
		`{"status":"success","data":{"id":1,"attempts":1,"next_retry_at":"2027-01-01T00:00:00Z"}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{atLocation, {200, body, nil}, jobIs("failed")}}
			callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Permanent, 1)
		})
	}
}

func TestALimitOnRetriesDoesNotKeepAJobRunning(t *testing.T) {
	for _, answers := range [][]jobAnswer{
		{atLocation, {200, `{"id":1,"done":true,"max_attempts":3}`, nil}},
		{atLocation, {303, "", []string{"Location", "/webhooks/1"}}, {200, `{"id":1,"status":"active","max_retries":3}`, nil}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: answers}
			callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
		})
	}
}

// The job has yet to make its last try, which fails: nothing is ever applied.
func TestAJobThatIsNotFinalHasNotSucceeded(t *testing.T) {
	for _, body := range []string{
		`{"id":1,"final":false}`,
		`{"status":"success","data":{"id":1,"final":false}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{atLocation, {200, body, nil}, jobIs("failed")}}
			callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Permanent, 1)
		})
	}
}

// The job's row keeps the time of the try that applied the write.
func TestTheTimeOfATryDoesNotKeepAFinishedJobRunning(t *testing.T) {
	for _, answers := range [][]jobAnswer{
		{atMonitor, {200, `{"id":1,"status":"Succeeded","next_attempt_at":"2000-01-01T00:00:00Z"}`, nil}},
		{atLocation, {200, `{"id":1,"status":"completed","attempts":2,"retry_at":"2000-01-01T00:00:00Z"}`, nil}},
		{atLocation, {200, `{"id":1,"status":"done","retry_in":5}`, nil}},
		{atLocation, {200, `{"id":1,"status":"completed","data":{"invoice":9,"final":false}}`, nil}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: answers}
			callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
		})
	}
}

// The job has applied the write, and says so inside an envelope or by leading to its result.
func TestAHintDoesNotOutweighTheEndOfAJob(t *testing.T) {
	toResult := jobAnswer{303, "", []string{"Location", "/invoices/9"}}
	for name, answers := range map[string][]jobAnswer{
		"not final in an envelope": {atLocation, {200, `{"status":"success","data":{"status":"completed","final":false}}`, nil}},
		"a time in an envelope":    {atLocation, {200, `{"status":"success","data":{"status":"completed","retry_at":"2000-01-01T00:00:00Z"}}`, nil}},
		"a draft as the result":    {atLocation, toResult, {200, `{"id":9,"final":false}`, nil}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &jobServer{answers: answers}
				callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Succeeded, 1)
			})
		})
	}
}

// Only the poll was successful. The job has yet to make its last try, which fails: nothing is ever applied.
func TestASuccessfulPollDoesNotOutweighANextTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &jobServer{answers: []jobAnswer{
			atLocation,
			{200, `{"status":"successful","data":{"id":1,"attempts":1,"retry_at":"2000-01-01T00:00:01Z"}}`, nil},
			{200, `{"status":"successful","data":{"id":1,"attempts":2,"retry_at":null,"error":"declined"}}`, nil},
		}}
		callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Unknown, 1)
	})
}

// Only the poll was successful. The job has not run yet, and then fails.
func TestASuccessfulPollDoesNotOutweighAnUnfinishedJob(t *testing.T) {
	for _, body := range []string{
		`{"status":"successful","data":{"id":1,"completed_at":null}}`,
		`{"status":"successful","result":{"id":1,"status":"new"}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &jobServer{answers: []jobAnswer{atLocation, {200, body, nil}, {200, `{"status":"successful","data":{"id":1,"error":"declined"}}`, nil}}}
			callThrough(over(s, following(policy.Keyed())), request(t.Context(), http.MethodPost, apiURL, "order 9")).want(t, policy.Unknown, 1)
		})
	}
}
