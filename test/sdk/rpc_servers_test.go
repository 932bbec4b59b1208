package sdk_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type text = wrapperspb.StringValue

// rpcRun is what a handler does with one call.
type rpcRun struct {
	code     connect.Code // 0 for OK
	pushback string
	reply    string
	messages int           // of a server stream, before its end
	pause    time.Duration // after each of them
}

// rpcService plays its script, whose last run repeats.
type rpcService struct {
	script []rpcRun
	runs   atomic.Int32
	url    string
	option connect.ClientOption
	wrap   func(http.Handler) http.Handler // for a connect-go server; may be nil
}

func (s *rpcService) next() rpcRun {
	return s.script[min(int(s.runs.Add(1)), len(s.script))-1]
}

func (r rpcRun) stream(send func(*text) error) error {
	for range r.messages {
		if err := send(wrapperspb.String(r.reply)); err != nil {
			return err
		}
		time.Sleep(r.pause)
	}
	return nil
}

func echo(receive func() (*text, error), send func(*text) error) error {
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(message); err != nil {
			return err
		}
	}
}

func (r rpcRun) connectError() error {
	if r.code == 0 {
		return nil
	}
	err := connect.NewError(r.code, errors.New("as scripted"))
	if r.pushback != "" {
		err.Meta().Set("grpc-retry-pushback-ms", r.pushback)
	}
	return err
}

func cleartextHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

const longestReply = 1 << 20

func (s *rpcService) serveWithConnect(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/shop.Till/Pay", connect.NewUnaryHandlerSimple("/shop.Till/Pay", func(context.Context, *text) (*text, error) {
		run := s.next()
		return wrapperspb.String(run.reply), run.connectError()
	}, connect.WithSendMaxBytes(longestReply), connect.WithCompressMinBytes(2*longestReply)))
	mux.Handle("/shop.Till/Watch", connect.NewServerStreamHandlerSimple("/shop.Till/Watch", func(_ context.Context, _ *text, out *connect.ServerStream[text]) error {
		run := s.next()
		return errors.Join(run.stream(out.Send), run.connectError())
	}))
	mux.Handle("/shop.Till/Chat", connect.NewBidiStreamHandler("/shop.Till/Chat", func(_ context.Context, both *connect.BidiStream[text, text]) error {
		if err := s.next().connectError(); err != nil {
			return err
		}
		return echo(both.Receive, both.Send)
	}))
	server := httptest.NewUnstartedServer(mux)
	if s.wrap != nil {
		server.Config.Handler = s.wrap(mux)
	}
	server.Config.Protocols = cleartextHTTP2()
	server.Start()
	t.Cleanup(server.Close)
	s.url = server.URL
}

func (s *rpcService) serveWithGRPC(t *testing.T) {
	server := grpc.NewServer(grpc.MaxSendMsgSize(longestReply), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		receive := func() (*text, error) { message := new(text); return message, stream.RecvMsg(message) }
		send := func(message *text) error { return stream.SendMsg(message) }
		method, _ := grpc.MethodFromServerStream(stream)
		run := s.next()
		if method == "/shop.Till/Pay" && run.code == 0 {
			run.messages = 1
		}
		if method == "/shop.Till/Chat" && run.code == 0 {
			return echo(receive, send)
		}
		if run.pushback != "" {
			stream.SetTrailer(metadata.Pairs("grpc-retry-pushback-ms", run.pushback))
		}
		if _, err := receive(); err != nil {
			return err
		}
		if err := run.stream(send); err != nil {
			return err
		}
		return status.Error(codes.Code(run.code), "as scripted")
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	s.url = "http://" + listener.Addr().String()
}

// inEachProtocol runs a test with a connect-go client against each kind of server.
func inEachProtocol(t *testing.T, script []rpcRun, test func(*testing.T, *rpcService)) {
	for name, kind := range map[string]struct {
		serve  func(*rpcService, *testing.T)
		option connect.ClientOption
	}{
		"Connect":         {(*rpcService).serveWithConnect, connect.WithClientOptions()},
		"gRPC":            {(*rpcService).serveWithConnect, connect.WithGRPC()},
		"gRPC-Web":        {(*rpcService).serveWithConnect, connect.WithGRPCWeb()},
		"gRPC to grpc-go": {(*rpcService).serveWithGRPC, connect.WithGRPC()},
	} {
		t.Run(name, func(t *testing.T) {
			s := &rpcService{script: script, option: kind.option}
			kind.serve(s, t)
			test(t, s)
		})
	}
}

func rpcChain(t *testing.T, p policy.Policy, options ...transport.Option) *transport.Transport {
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	rt := transport.MustNew(p, append(options, transport.WithBase(&http.Transport{Protocols: cleartextHTTP2()}))...)
	t.Cleanup(rt.CloseIdleConnections)
	return rt
}

func (s *rpcService) client(rt http.RoundTripper, method string) *connect.Client[text, text] {
	url, protocol := s.url+"/shop.Till/"+method, s.option
	client := connect.NewClient[text, text](&http.Client{Transport: rt}, url, protocol)
	return client
}

func (s *rpcService) wantRuns(t *testing.T, want int32) {
	t.Helper()
	if got := s.runs.Load(); got != want {
		t.Errorf("the handler ran %d times, want %d", got, want)
	}
}
