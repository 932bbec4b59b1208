package inboxstacks_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/go-chi/chi/v5/middleware"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

type text = wrapperspb.StringValue

const (
	unary  = "/shop.Shop/Charge"
	stream = "/shop.Shop/Watch"
	ok     = connect.Code(0)
)

// serveRPC serves HTTP/1 and HTTP/2 without TLS.
func serveRPC(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// connectService makes a charge, and then ends with the code.
func connectService(s *shop, code connect.Code, options ...connect.HandlerOption) http.Handler {
	var result error
	if code != ok {
		result = connect.NewError(code, errBank)
	}
	mux := http.NewServeMux()
	mux.Handle(unary, connect.NewUnaryHandler(unary, func(ctx context.Context, _ *connect.Request[text]) (*connect.Response[text], error) {
		if s.charge(ctx); result != nil {
			return nil, result
		}
		resp := connect.NewResponse(wrapperspb.String(strings.Repeat("charged", 20)))
		resp.Trailer().Set("Balance", "120")
		return resp, nil
	}, options...))
	mux.Handle(stream, connect.NewServerStreamHandler(stream, func(ctx context.Context, _ *connect.Request[text], out *connect.ServerStream[text]) error {
		s.charge(ctx)
		out.ResponseTrailer().Set("Balance", "120")
		if err := out.Send(wrapperspb.String(strings.Repeat("charged", 20))); err != nil {
			return err
		}
		return result
	}, options...))
	box, path, handler := s.box, "/", mux
	mux = http.NewServeMux()

	mux.Handle(path, box.Wrap(handler))

	return mux
}

// rpcKind is one way to make a call. It returns the message and a trailer.
type rpcKind func(t *testing.T, url string) (string, error)

func eachRPCKind(t *testing.T, test func(t *testing.T, call rpcKind)) {
	for name, options := range map[string][]connect.ClientOption{
		"Connect":            nil,
		"Connect, zipped":    {connect.WithSendGzip()},
		"gRPC":               {connect.WithGRPC()},
		"gRPC over HTTP 1":   {connect.WithGRPC()},
		"gRPC-Web":           {connect.WithGRPCWeb()},
		"gRPC-Web in HTTP 1": {connect.WithGRPCWeb(), connect.WithSendGzip()},
	} {
		for _, procedure := range []string{unary, stream} {
			t.Run(name+procedure, func(t *testing.T) {
				test(t, func(t *testing.T, url string) (string, error) {
					base := &http.Transport{Protocols: new(http.Protocols)}
					base.Protocols.SetHTTP1(strings.HasSuffix(name, "1"))
					base.Protocols.SetUnencryptedHTTP2(!strings.HasSuffix(name, "1"))
					defer base.CloseIdleConnections()
					return call(t.Context(), connect.NewClient[text, text](&http.Client{Transport: base}, url+procedure, options...), procedure)
				})
			})
		}
	}
}

func call(ctx context.Context, client *connect.Client[text, text], procedure string) (string, error) {
	req := connect.NewRequest(wrapperspb.String("ten"))
	req.Header().Set("Idempotency-Key", "k")
	if procedure == unary {
		resp, err := client.CallUnary(ctx, req)
		if err != nil {
			return "", err
		}
		return resp.Msg.GetValue() + resp.Trailer().Get("Balance"), nil
	}
	in, err := client.CallServerStream(ctx, req)
	if err != nil {
		return "", err
	}
	defer in.Close()
	got := ""
	for in.Receive() {
		got += in.Msg().GetValue()
	}
	return got + in.ResponseTrailer().Get("Balance"), in.Err()
}

func wantCode(t *testing.T, got string, err error, want connect.Code) {
	t.Helper()
	if want == ok && (err != nil || !strings.HasSuffix(got, "charged120")) || want != ok && (err == nil || connect.CodeOf(err) != want) {
		t.Errorf("got %q, %v; want the code %d", got, err, want)
	}
}

func TestRPCCommitsByItsStatus(t *testing.T) {
	eachRPCKind(t, func(t *testing.T, call rpcKind) {
		for _, c := range []struct {
			code          connect.Code
			runs, charges int
		}{{ok, 1, 1}, {connect.CodeInternal, 2, 0}, {connect.CodeFailedPrecondition, 1, 0}, {connect.CodeUnauthenticated, 2, 0}} {
			s := newShop(t)
			server := serveRPC(t, connectService(s, c.code))
			for range 2 {
				got, err := call(t, server.URL)
				wantCode(t, got, err, c.code)
			}
			s.wantLedger(c.runs, c.charges)
		}
	})
}

func TestRPCWithoutATransactionNeverRunsTwice(t *testing.T) {
	eachRPCKind(t, func(t *testing.T, call rpcKind) {
		for _, c := range []struct {
			code    connect.Code
			options []connect.HandlerOption
		}{{code: ok}, {code: connect.CodeNotFound}, {code: connect.CodeInternal}, {ok, []connect.HandlerOption{connect.WithSendMaxBytes(10)}}} {
			s := newShop(t, sqlstore.WithoutTransaction())
			server := serveRPC(t, connectService(s, c.code, c.options...))
			for range 2 {
				got, err := call(t, server.URL)
				if known := c.code != connect.CodeInternal && c.options == nil; known {
					wantCode(t, got, err, c.code)
				} else if err == nil {
					t.Errorf("failed work was answered %q", got)
				}
			}
			s.wantLedger(1, 1)
		}
	})
}

func TestRejectedRPCThatIsTooLargeToStoreIsStillReplayedAsAnError(t *testing.T) {
	eachRPCKind(t, func(t *testing.T, call rpcKind) {
		s := newShop(t)
		s.box = newInbox(t, s.store, inbox.WithMaxResponseBytes(1))
		server := serveRPC(t, connectService(s, connect.CodeNotFound))
		for range 2 {
			// Connect reads a 404 that has lost its body as "unimplemented".
			if got, err := call(t, server.URL); connect.CodeOf(err) != connect.CodeUnimplemented {
				wantCode(t, got, err, connect.CodeNotFound)
			}
		}
		s.wantLedger(1, 0)
	})
}

func TestGRPCGoServesBehindTheInbox(t *testing.T) {
	for _, c := range []struct {
		code          codes.Code
		runs, charges int
	}{{codes.OK, 1, 1}, {codes.Internal, 2, 0}, {codes.AlreadyExists, 1, 0}} {
		s := newShop(t)
		service := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
			s.charge(call.Context())
			call.SetTrailer(metadata.Pairs("balance", "120"))
			if err := errors.Join(call.RecvMsg(new(text)), call.SendMsg(wrapperspb.String("charged"))); err != nil {
				return err
			}
			return status.Error(c.code, "as asked")
		}))
		server := serveRPC(t, s.box.Wrap(service))
		conn, err := grpc.NewClient("passthrough:///"+server.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		must(t, err)
		for range 2 {
			var (
				got     text
				trailer metadata.MD
			)
			ctx := metadata.AppendToOutgoingContext(t.Context(), "idempotency-key", "k")
			err := conn.Invoke(ctx, unary, wrapperspb.String("ten"), &got, grpc.Trailer(&trailer))
			if status.Code(err) != c.code || len(trailer["balance"]) != 1 || err == nil && got.GetValue() != "charged" {
				t.Errorf("got %q, %v, with the trailers %v; want %v", got.GetValue(), err, trailer, c.code)
			}
		}
		conn.Close()
		s.wantLedger(c.runs, c.charges)
	}
}

func TestConnectReplyThatIsTooLargeRunsOnceThoughItsErrorIsZipped(t *testing.T) {
	s := newShop(t, sqlstore.WithoutTransaction())
	charge := connect.NewUnaryHandler(unary, func(ctx context.Context, _ *connect.Request[text]) (*connect.Response[text], error) {
		s.charge(ctx)
		return connect.NewResponse(wrapperspb.String(strings.Repeat("charged", 20))), nil
	}, connect.WithSendMaxBytes(10))
	server := serveRPC(t, s.box.Wrap(middleware.Compress(5)(charge)))
	for range 2 {
		if _, err := call(t.Context(), connect.NewClient[text, text](server.Client(), server.URL+unary), unary); connect.CodeOf(err) != connect.CodeUnknown {
			t.Errorf("got %v, want the inbox's 500", err)
		}
	}
	s.wantLedger(1, 1)
}

func TestGRPCServerThatStopsCommitsNothing(t *testing.T) {
	for name, stop := range map[string]func(*grpc.Server){"Stop": (*grpc.Server).Stop, "GracefulStop": (*grpc.Server).GracefulStop} {
		t.Run(name, func(t *testing.T) {
			s, halfway := newShop(t), make(chan struct{})
			service := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
				s.charge(call.Context())
				close(halfway)
				<-call.Context().Done()
				return status.Error(codes.Unavailable, "cut off")
			}))
			go func() { <-halfway; stop(service) }()
			stopping, next := serveRPC(t, s.box.Wrap(service)), serveRPC(t, s.box.Wrap(connectService(s, ok)))
			charge := func(server *httptest.Server, key string) error {
				conn, err := grpc.NewClient("passthrough:///"+server.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
				must(t, err)
				defer conn.Close()
				return conn.Invoke(metadata.AppendToOutgoingContext(t.Context(), "idempotency-key", key), unary, wrapperspb.String("ten"), new(text))
			}
			keys := []string{"cut-off", "too-late"}
			for _, key := range keys {
				if charge(stopping, key) == nil {
					t.Errorf("the call %s succeeded", key)
				}
			}
			s.wantLedger(1, 0)
			for _, key := range keys {
				if err := charge(next, key); err != nil {
					t.Errorf("the repeat of %s got %v", key, err)
				}
			}
			s.wantLedger(3, 2)
		})
	}
}

func TestRPCStreamWithNoMessageIsASuccess(t *testing.T) {
	s := newShop(t)
	server := serveRPC(t, s.box.Wrap(connect.NewServerStreamHandler(stream, func(ctx context.Context, _ *connect.Request[text], _ *connect.ServerStream[text]) error {
		s.charge(ctx)
		return nil
	})))
	for key, protocol := range map[string]connect.ClientOption{"connect": connect.WithClientOptions(), "grpc": connect.WithGRPC(), "web": connect.WithGRPCWeb()} {
		for range 2 {
			request := connect.NewRequest(wrapperspb.String("ten"))
			request.Header().Set("Idempotency-Key", key)
			got, err := connect.NewClient[text, text](server.Client(), server.URL+stream, protocol).CallServerStream(t.Context(), request)
			must(t, err)
			if got.Receive() || got.Err() != nil {
				t.Errorf("%s got a message or the error %v", key, got.Err())
			}
			must(t, got.Close())
		}
	}
	s.wantLedger(3, 3)
}

// A handler may copy the metadata of a call of its own, which includes that call's status.
func TestRPCWithStatusesThatDisagreeIsRolledBack(t *testing.T) {
	for name, c := range map[string]struct {
		header, trailer []string
		status, charges int
	}{
		"a failure after OK":       {[]string{"0"}, []string{"3"}, 500, 0},
		"OK after a failure":       {[]string{"3"}, []string{"0"}, 500, 0},
		"two trailers after OK":    {[]string{"0"}, []string{"3", "0"}, 500, 0},
		"OK twice":                 {[]string{"0"}, []string{"0"}, 200, 1},
		"two rejections":           {[]string{"5"}, []string{"3"}, 200, 0},
		"a trailer with no values": {[]string{"0"}, nil, 200, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			h := s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				s.charge(r.Context())
				w.Header().Set("Content-Type", "application/grpc")
				w.Header()["Grpc-Status"] = c.header
				w.WriteHeader(http.StatusOK)
				w.Header()[http.TrailerPrefix+"Grpc-Status"] = c.trailer
			}))
			const calls = 20 // the order of a map must not decide
			for i := range calls {
				if got := send(h, http.MethodPost, strings.Repeat("k", i+1)); got.Code != c.status {
					t.Fatalf("got %d, want %d", got.Code, c.status)
				}
			}
			s.wantLedger(calls, calls*c.charges)
		})
	}
}

func TestRPCStreamWhoseHeaderContradictsItsEndIsRolledBack(t *testing.T) {
	rejection := connect.NewError(connect.CodeInvalidArgument, errBank)
	for name, protocol := range map[string]connect.ClientOption{"connect": connect.WithClientOptions(), "grpc": connect.WithGRPC(), "web": connect.WithGRPCWeb()} {
		for _, c := range []struct {
			header  string
			result  error
			heard   connect.Code
			charges int
		}{{"0", rejection, connect.CodeUnknown, 0}, {"3", nil, connect.CodeUnknown, 0}, {"0", nil, ok, 1}, {"3", rejection, connect.CodeInvalidArgument, 0}} {
			t.Run(name, func(t *testing.T) {
				s := newShop(t)
				server := serveRPC(t, s.box.Wrap(connect.NewServerStreamHandler(stream, func(ctx context.Context, _ *connect.Request[text], out *connect.ServerStream[text]) error {
					s.charge(ctx)
					out.ResponseHeader().Set("Grpc-Status", c.header)
					return errors.Join(out.Send(wrapperspb.String("charged120")), c.result)
				})))
				got, err := call(t.Context(), connect.NewClient[text, text](server.Client(), server.URL+stream, protocol), stream)
				wantCode(t, got, err, c.heard)
				s.wantLedger(1, c.charges)
			})
		}
	}
}

func TestRPCWhoseDeclaredTrailerContradictsItsHeaderIsRolledBack(t *testing.T) {
	s := newShop(t)
	wantStatus := func(key, header, trailer string, want int) {
		h := s.box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.charge(r.Context())
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Trailer", "Grpc-Status")
			w.Header().Set("Grpc-Status", header)
			w.WriteHeader(http.StatusOK)
			w.Header().Set("Grpc-Status", trailer)
		}))
		if got := send(h, http.MethodPost, key); got.Code != want {
			t.Errorf("the header %s and the trailer %s gave %d, want %d", header, trailer, got.Code, want)
		}
	}
	wantStatus("a", "0", "3", 500)
	wantStatus("b", "3", "0", 500)
	wantStatus("c", "0", "0", 200)
	s.wantLedger(3, 1)
}

// A run whose record is gone may have been rejected because another run took effect.
func TestRPCRejectionThatCannotBeRecordedIsNotHeard(t *testing.T) {
	eachRPCKind(t, func(t *testing.T, call rpcKind) {
		s := newShop(t, sqlstore.WithoutTransaction())
		_, err := s.db.Exec("CREATE TRIGGER lose AFTER INSERT ON charges BEGIN DELETE FROM saferetry_inbox; END")
		must(t, err)
		server := serveRPC(t, connectService(s, connect.CodeAlreadyExists))
		if _, err := call(t, server.URL); err == nil || connect.CodeOf(err) == connect.CodeAlreadyExists {
			t.Errorf("got %v, want an error that leaves the client in doubt", err)
		}
	})
}
