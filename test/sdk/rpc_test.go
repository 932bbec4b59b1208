package sdk_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/oauth2"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func callTill(ctx context.Context, client *connect.Client[text, text]) (policy.Report, error) {
	payment := wrapperspb.String("5 euros")

	ctx, op := policy.Begin(ctx, "")
	_, err := client.CallUnary(ctx, connect.NewRequest(payment))
	rep := op.Report(err)
	return rep, err
}

func TestTheStatusOfAnRPCDecides(t *testing.T) {
	unavailable, ok := rpcRun{code: connect.CodeUnavailable}, rpcRun{}
	for name, c := range map[string]struct {
		policy policy.Policy
		script []rpcRun
		want   policy.Outcome
		runs   int32
	}{
		"ok":                            {policy.Unkeyed(), []rpcRun{ok}, policy.Succeeded, 1},
		"ok, with a long reply":         {policy.Unkeyed(), []rpcRun{{reply: strings.Repeat("x", longestReply/2)}}, policy.Succeeded, 1},
		"invalid":                       {policy.Keyed(), []rpcRun{{code: connect.CodeInvalidArgument}}, policy.Permanent, 1},
		"already exists":                {policy.Keyed(), []rpcRun{{code: connect.CodeAlreadyExists}}, policy.Permanent, 1},
		"aborted":                       {policy.Keyed(), []rpcRun{{code: connect.CodeAborted}}, policy.Transient, 1},
		"canceled":                      {policy.Unkeyed(), []rpcRun{{code: connect.CodeCanceled}}, policy.Unknown, 1},
		"unavailable":                   {policy.Unkeyed(), []rpcRun{unavailable}, policy.Unknown, 1},
		"unavailable, keyed":            {policy.Keyed(), []rpcRun{unavailable, unavailable, ok}, policy.Succeeded, 3},
		"unavailable, then invalid":     {policy.Keyed(), []rpcRun{unavailable, {code: connect.CodeInvalidArgument}}, policy.Unknown, 2},
		"unavailable, said to be safe":  {policy.Policy{Answers: policy.Answers{Refusals: policy.Statuses(503)}}, []rpcRun{unavailable, ok}, policy.Succeeded, 2},
		"a reply over the size limit":   {policy.Unkeyed(), []rpcRun{{reply: strings.Repeat("x", longestReply+1)}}, policy.Unknown, 1},
		"pushback that forbids a retry": {policy.Keyed(), []rpcRun{{code: connect.CodeUnavailable, pushback: "-1"}}, policy.Unknown, 1},
		"pushback does not force one":   {policy.Unkeyed(), []rpcRun{{code: connect.CodeResourceExhausted, pushback: "1"}}, policy.Unknown, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inEachProtocol(t, c.script, func(t *testing.T, s *rpcService) {
				rep, err := callTill(t.Context(), s.client(rpcChain(t, c.policy), "Pay"))
				wantOutcome(t, rep, c.want)
				s.wantRuns(t, c.runs)
				if last := c.script[len(c.script)-1].code; last != 0 && connect.CodeOf(err) != last || (err == nil) != (c.want == policy.Succeeded) {
					t.Errorf("the caller got %v", err)
				}
			})
		})
	}
}

func TestPushbackDelaysTheRetry(t *testing.T) {
	inEachProtocol(t, []rpcRun{{code: connect.CodeResourceExhausted, pushback: "4321"}}, func(t *testing.T, s *rpcService) {
		p := policy.Keyed()
		p.Retry.MaxRetryAfter = time.Second
		rep, _ := callTill(t.Context(), s.client(rpcChain(t, p), "Pay"))
		if s.wantRuns(t, 1); rep.RetryAfter != 4321*time.Millisecond || rep.Reason != policy.ReasonRetryAfter {
			t.Errorf("got %+v", rep)
		}
	})
}

func TestOnlyTheServersFaultsOpenTheBreaker(t *testing.T) {
	for code, runs := range map[connect.Code]int32{connect.CodeInternal: 3, connect.CodeNotFound: 6, connect.CodeResourceExhausted: 6} {
		inEachProtocol(t, []rpcRun{{code: code}}, func(t *testing.T, s *rpcService) {
			client := s.client(rpcChain(t, policy.Policy{Breaker: policy.Breaker{Failures: 3, FailingFor: 1, OpenFor: time.Hour}}), "Pay")
			var err error
			for range 6 {
				_, err = callTill(t.Context(), client)
			}
			if s.wantRuns(t, runs); errors.Is(err, circuit.ErrOpen) != (runs == 3) {
				t.Errorf("%v: the last call got %v", code, err)
			}
		})
	}
}

func TestAnRPCOnARouteOfReadsIsRetried(t *testing.T) {
	inEachProtocol(t, []rpcRun{{code: connect.CodeUnavailable}, {}}, func(t *testing.T, s *rpcService) {
		rt := rpcChain(t, policy.Unkeyed(), transport.WithRoutes(policy.Route{Name: "till", PathPrefix: "/shop.Till/Pay", Reads: true}))
		if _, err := s.client(rt, "Pay").CallUnary(t.Context(), connect.NewRequest(&text{})); err != nil {
			t.Error(err)
		}
		s.wantRuns(t, 2)
	})
}

func TestAStreamIsUnknownUntilItsStatusArrives(t *testing.T) {
	for code, want := range map[connect.Code]policy.Outcome{0: policy.Succeeded, connect.CodeInvalidArgument: policy.Unknown} {
		inEachProtocol(t, []rpcRun{{code: code, messages: 2, pause: 150 * time.Millisecond}}, func(t *testing.T, s *rpcService) {
			t.Parallel()
			var ends []policy.Outcome
			p := policy.Keyed()
			p.Timeout.BodyIdle = time.Millisecond // a stream may be quiet for as long as it likes
			rt := rpcChain(t, p, transport.WithObserver(func(_ context.Context, e transport.Event) {
				if e.Kind == transport.EventCall {
					ends = append(ends, e.Outcome)
				}
			}))
			ctx, op := policy.Begin(t.Context(), "")
			stream, err := s.client(rt, "Watch").CallServerStream(ctx, connect.NewRequest(&text{}))
			if err != nil || !stream.Receive() {
				t.Fatal(err, stream.Err())
			}
			wantOutcome(t, op.Report(nil), policy.Unknown)

			if !stream.Receive() || stream.Receive() {
				t.Errorf("want one more message: %v", stream.Err())
			}
			wantOutcome(t, op.Report(errors.Join(stream.Err(), stream.Close())), want)
			if s.wantRuns(t, 1); !slices.Equal(ends, []policy.Outcome{want}) {
				t.Errorf("the call's events say %v", ends)
			}
		})
	}
}

func TestAConversationPassesUntouched(t *testing.T) {
	inEachProtocol(t, []rpcRun{{}}, func(t *testing.T, s *rpcService) {
		p := policy.Keyed()
		p.Timeout = policy.Timeouts{Total: 1, Attempt: 1, BodyIdle: 1}
		ctx, op := policy.Begin(t.Context(), "")
		chat := s.client(rpcChain(t, p), "Chat").CallBidiStream(ctx)
		for _, said := range []string{"one", "two", "three"} {
			if err := chat.Send(wrapperspb.String(said)); err != nil {
				t.Fatal(err)
			}
			if heard, err := chat.Receive(); heard.GetValue() != said {
				t.Fatalf("heard %v, %v", heard, err)
			}
		}
		_ = chat.CloseRequest()
		if _, err := chat.Receive(); !errors.Is(err, io.EOF) {
			t.Error(err)
		}
		wantOutcome(t, op.Report(chat.CloseResponse()), policy.Succeeded)
	})
}

func TestAConversationIsNeverRetried(t *testing.T) {
	inEachProtocol(t, []rpcRun{{code: connect.CodeUnavailable}}, func(t *testing.T, s *rpcService) {
		ctx, op := policy.Begin(t.Context(), "")
		chat := s.client(rpcChain(t, policy.Keyed()), "Chat").CallBidiStream(ctx)
		_ = chat.Send(&text{})
		_, err := chat.Receive()
		_, _ = chat.CloseRequest(), chat.CloseResponse()
		if s.wantRuns(t, 1); connect.CodeOf(err) != connect.CodeUnavailable {
			t.Error(err)
		}
		wantOutcome(t, op.Report(err), policy.Unknown)
	})
}

func TestAnUnauthenticatedRPCGetsANewToken(t *testing.T) {
	inEachProtocol(t, []rpcRun{{code: connect.CodeUnauthenticated}, {}}, func(t *testing.T, s *rpcService) {
		fetches := 0
		rt := rpcChain(t, policy.Unkeyed(), transport.WithToken("", func(context.Context) (*oauth2.Token, error) {
			fetches++
			return &oauth2.Token{AccessToken: "t"}, nil
		}))
		rep, _ := callTill(t.Context(), s.client(rt, "Pay"))
		if wantOutcome(t, rep, policy.Succeeded); fetches != 2 {
			t.Errorf("%d tokens were fetched", fetches)
		}
	})
}

func TestAStreamThatIsLeftStaysUnknown(t *testing.T) {
	inEachProtocol(t, []rpcRun{{messages: 2, pause: 100 * time.Millisecond}}, func(t *testing.T, s *rpcService) {
		ended := make(chan policy.Outcome, 1)
		rt := rpcChain(t, policy.Unkeyed(), transport.WithObserver(func(_ context.Context, e transport.Event) {
			if e.Kind == transport.EventCall {
				ended <- e.Outcome
			}
		}))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		ctx, op := policy.Begin(ctx, "")
		if stream, err := s.client(rt, "Watch").CallServerStream(ctx, connect.NewRequest(&text{})); err != nil || !stream.Receive() {
			t.Fatal(err)
		}
		cancel()
		if got := <-ended; got != policy.Unknown {
			t.Errorf("the call ended %v", got)
		}
		if err := op.Settle(policy.Failed); err != nil {
			t.Errorf("the attempt is still in flight: %v", err)
		}
	})
}

func TestTheInboxsRecordSettlesALostRPC(t *testing.T) {
	for _, protocol := range []connect.ClientOption{connect.WithClientOptions(), connect.WithGRPC(), connect.WithGRPCWeb()} {
		for code, want := range map[connect.Code]policy.Outcome{0: policy.Succeeded, connect.CodeFailedPrecondition: policy.Permanent} {
			box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "shop" })
			if err != nil {
				t.Fatal(err)
			}
			s := &rpcService{script: []rpcRun{{code: code}}, option: protocol}
			s.wrap = func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if s.runs.Load() == 0 {
						box.Wrap(next).ServeHTTP(httptest.NewRecorder(), r)
						panic(http.ErrAbortHandler)
					}
					box.Wrap(next).ServeHTTP(w, r)
				})
			}
			s.serveWithConnect(t)
			rep, _ := callTill(t.Context(), s.client(rpcChain(t, policy.Inbox()), "Pay"))
			if s.wantRuns(t, 1); rep.Outcome != want || rep.Attempts != 2 {
				t.Errorf("%T, %v: %+v", protocol, code, rep)
			}
		}
	}
}
