package sdk_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var (
	completion = applied(`{"id":"chatcmpl-1","choices":[{"message":{"content":"hello"}}]}`)
	badGateway = failure(502, `{"error":{"message":"bad gateway"}}`).afterApplying().with("Retry-After-Ms", "1")
	question   = openai.ChatCompletionNewParams{Model: "model", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}}
)

func openAIClient(rt http.RoundTripper, url string) *openai.Client {
	ai := openai.NewClient(
		option.WithHTTPClient(&http.Client{Transport: rt}),
		option.WithMaxRetries(0),
	)
	ai = openai.NewClient(append(ai.Options, option.WithBaseURL(url), option.WithAPIKey("mock"))...)
	return &ai
}

func TestOpenAIRefusalIsRetried(t *testing.T) {
	api := newMock(t, failure(429, `{"error":{}}`).with("Retry-After-Ms", "1"), completion)
	ai := openAIClient(chain(t, policy.OpenAI()), api.URL)
	ctx := t.Context()

	ctx, op := policy.Begin(ctx, "")
	answer, err := ai.Chat.Completions.New(ctx, question)
	rep := op.Report(err)

	wantOutcome(t, rep, policy.Succeeded)
	api.want(t, 2, 1)
	if sent := api.ledger(); answer.Choices[0].Message.Content != "hello" || sent[0].body != sent[1].body || sent[1].header.Get("Idempotency-Key") != "" {
		t.Errorf("got %+v after %+v", answer, sent)
	}
}

func TestOpenAI502(t *testing.T) {
	ownRetries := []option.RequestOption{option.WithMaxRetries(2), option.WithMaxRetryDelay(time.Millisecond)}
	start := func(t *testing.T) (*mock, *openai.Client) {
		api := newMock(t, badGateway, badGateway, completion)
		return api, openAIClient(chain(t, policy.OpenAI()), api.URL)
	}

	t.Run("by the recipe, it is sent once", func(t *testing.T) {
		api, ai := start(t)
		ctx, op := policy.Begin(t.Context(), "")
		_, err := ai.Chat.Completions.New(ctx, question)
		wantOutcome(t, op.Report(err), policy.Unknown)
		api.want(t, 1, 1)
		if cause, ok := errors.AsType[*openai.Error](err); !ok || cause.StatusCode != http.StatusBadGateway {
			t.Errorf("got %v", err)
		}
	})
	t.Run("in an operation, the SDK's repeat never leaves", func(t *testing.T) {
		api, ai := start(t)
		ctx, op := policy.Begin(t.Context(), "")
		_, err := ai.Chat.Completions.New(ctx, question, ownRetries...)
		wantOutcome(t, op.Report(err), policy.Unknown)
		api.want(t, 1, 1)
		if !errors.Is(err, transport.ErrOperation) || !strings.Contains(err.Error(), "status 502") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("outside one, the chain cannot stop the SDK", func(t *testing.T) {
		api, ai := start(t)
		_, _ = ai.Chat.Completions.New(t.Context(), question, ownRetries...)
		api.want(t, 3, 3)
	})
	t.Run("declared a read, it is retried", func(t *testing.T) {
		api, ai := start(t)
		if _, err := ai.Chat.Completions.New(transport.AsRead(t.Context()), question); err != nil {
			t.Error(err)
		}
		api.want(t, 3, 3)
	})
}

func TestOpenAIBareContextErrorStillHasAnOutcome(t *testing.T) {
	api := newMock(t, failure(429, `{"error":{}}`).with("Retry-After", "100"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	rt := transport.MustNew(policy.OpenAI(), transport.WithBase(api.Client().Transport), transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventRetry {
			cancel()
		}
	}))
	ctx, op := policy.Begin(ctx, "")
	_, err := openAIClient(rt, api.URL).Chat.Completions.New(ctx, question)
	if !errors.Is(err, context.Canceled) || policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("got %v, want the SDK's bare error", err)
	}
	wantOutcome(t, op.Report(err), policy.Transient)
	api.want(t, 1, 0)
}

// For a bytes.Reader, the SDK's GetBody rewinds the very reader behind Body.
func TestOpenAISharedBodyArrivesWhole(t *testing.T) {
	api := newMock(t, completion)
	ai := openAIClient(chain(t, policy.OpenAI(), transporttest.FailToConnect), api.URL)
	body := strings.Repeat("x", 100_000)
	ctx, op := policy.Begin(t.Context(), "")
	err := ai.Post(ctx, "uploads", bytes.NewReader([]byte(body)), nil)
	wantOutcome(t, op.Report(err), policy.Succeeded)
	api.want(t, 1, 1)
	if got := api.ledger()[0].body; got != body {
		t.Errorf("%d bytes arrived", len(got))
	}
}

func sendChunk(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":%q}}]}\n\n", text)
	_ = http.NewResponseController(w).Flush()
}

func TestOpenAIStreamFromDoArrivesChunkByChunk(t *testing.T) {
	read := make(chan struct{}, 3)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, word := range []string{"a", "b", "c"} {
			sendChunk(w, word)
			select {
			case <-read:
			case <-r.Context().Done():
			}
		}
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	}))
	defer server.Close()
	ai := openAIClient(chain(t, policy.OpenAI(), transporttest.Refuse(429)), server.URL)

	stream, err := policy.Do(t.Context(), policy.OpenAI(), func(ctx context.Context) (*ssestream.Stream[openai.ChatCompletionChunk], error) {
		stream := ai.Chat.Completions.NewStreaming(ctx, question)
		return stream, stream.Err()
	})
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	var text string
	for stream.Next() {
		text += stream.Current().Choices[0].Delta.Content
		read <- struct{}{}
	}
	if text != "abc" || stream.Err() != nil {
		t.Errorf("read %q, then %v", text, stream.Err())
	}
}

// onePipe is a listener with one connection, which lets a server run on synctest's clock.
type onePipe chan net.Conn

func (p onePipe) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
func (p onePipe) Close() error   { return nil }

func (p onePipe) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestOpenAIStreamOutlivesTheTimeoutsUntilItStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		listener := make(onePipe, 1)
		listener <- far
		close(listener)
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			for range 6 {
				time.Sleep(9 * time.Minute)
				sendChunk(w, "a")
			}
			<-r.Context().Done()
		}))
		base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }}
		ai := openAIClient(transport.MustNew(policy.OpenAI(), transport.WithBase(base)), "http://openai.test")

		began, chunks := time.Now(), 0
		ctx, op := policy.Begin(t.Context(), "")
		stream := ai.Chat.Completions.NewStreaming(ctx, question)
		defer stream.Close()
		for stream.Next() {
			chunks++
		}
		if took := time.Since(began); chunks != 6 || took != 64*time.Minute || !errors.Is(stream.Err(), context.DeadlineExceeded) {
			t.Errorf("%d chunks in %v, then %v", chunks, took, stream.Err())
		}
		wantOutcome(t, op.Report(stream.Err()), policy.Succeeded)
	})
}
