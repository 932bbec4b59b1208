package property_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type assembly string

const (
	byNew   assembly = "New"
	byChain assembly = "Chain"
	byHand  assembly = "by hand"
)

type layerKind string

const (
	retry     layerKind = "Retry"
	key       layerKind = "Key"
	total     layerKind = "TotalTimeout"
	attempt   layerKind = "AttemptTimeout"
	breaker   layerKind = "Breaker"
	rateLimit layerKind = "RateLimit"
	bulkhead  layerKind = "Bulkhead"
	hedge     layerKind = "Hedge"
	whole     layerKind = "a whole Transport"

	cloning    layerKind = "clones the request"
	repeating  layerKind = "repeats a failure"
	doubling   layerKind = "sends everything twice"
	hedging    layerKind = "races a second request"
	metering   layerKind = "wraps both bodies"
	rewriting  layerKind = "changes the path"
	tunnelling layerKind = "sends every write as a POST"
	signingIn  layerKind = "fetches a token first"
	loggingIn  layerKind = "fetches a token first, and does not declare it a read"
	flattening layerKind = "replaces errors, and makes errors of statuses"
	inventing  layerKind = "answers 400 in place of an error"
	hurrying   layerKind = "has a timeout of its own"
)

var userLayers = []layerKind{cloning, repeating, doubling, hedging, metering, rewriting, tunnelling, signingIn, loggingIn, flattening, inventing, hurrying}

const tokenPath = "/token"

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (s *scenario) assemble(base http.RoundTripper) http.RoundTripper {
	p := s.policy()
	var layers []transport.Layer
	for _, kind := range s.Layers {
		layers = append(layers, kind.layer(p))
	}
	switch s.Assembly {
	case byNew:
		line := slices.Index(s.Layers, retry)
		return transport.MustNew(p, transport.WithBase(base),
			transport.WithCallLayers(layers[:line]...), transport.WithAttemptLayers(layers[line+1:]...))
	case byChain:
		return transport.Chain(base, layers...)
	}
	for _, layer := range slices.Backward(layers) {
		base = layer(base)
	}
	return base
}

// sendsPerAttempt is how many requests the user's layers can make of one.
func (s *scenario) sendsPerAttempt() int {
	sends := 1
	for _, kind := range s.Layers {
		if kind == repeating || kind == doubling || kind == hedging {
			sends *= 2
		}
	}
	return sends
}

func (kind layerKind) layer(p policy.Policy) transport.Layer {
	ours := map[layerKind]func(policy.Policy) transport.Layer{
		retry: transport.Retry, key: transport.Key, total: transport.TotalTimeout, attempt: transport.AttemptTimeout,
		breaker: transport.Breaker, rateLimit: transport.RateLimit, bulkhead: transport.Bulkhead, hedge: transport.Hedge,
	}
	if layer, ok := ours[kind]; ok {
		return layer(p)
	}
	return func(next http.RoundTripper) http.RoundTripper {
		if kind == whole {
			return transport.MustNew(p, transport.WithBase(next))
		}
		return roundTripFunc(func(req *http.Request) (*http.Response, error) { return kind.roundTrip(next, req) })
	}
}

func (kind layerKind) roundTrip(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	if req.URL.Path == tokenPath {
		return next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	switch kind {
	case repeating, doubling, hedging:
		return kind.sendAgain(next, req)
	case rewriting:
		req.URL.Path = "/v2" + req.URL.Path
	case tunnelling:
		if req.Method != http.MethodGet && req.Method != http.MethodPost {
			req.Header.Set(overrideHeader, req.Method)
			req.Method = http.MethodPost
		}
	case signingIn, loggingIn:
		ctx := req.Context()
		if kind == signingIn {
			ctx = transport.AsRead(ctx)
		}
		token, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+homeHost+tokenPath, strings.NewReader("secret"))
		discard(next.RoundTrip(token))
	case metering:
		if req.Body != nil && req.Body != http.NoBody {
			req.Body = struct{ io.ReadCloser }{req.Body}
		}
	case hurrying:
		ctx, cancel := context.WithCancel(req.Context())
		defer time.AfterFunc(400*time.Millisecond, cancel).Stop()
		req = req.WithContext(ctx)
	}
	return kind.rework(next.RoundTrip(req))
}

func (kind layerKind) rework(resp *http.Response, err error) (*http.Response, error) {
	switch {
	case kind == metering && err == nil:
		copied := *resp
		copied.Body = struct{ io.ReadCloser }{resp.Body}
		return &copied, nil
	case kind == flattening && (err != nil || resp.StatusCode >= 400):
		discard(resp, err)
		return nil, errors.New("the call failed")
	case kind == inventing && err != nil:
		return &http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("answer"))}, nil
	}
	return resp, err
}

// sendAgain repeats a request as other retry libraries do, with no thought for safety.
func (kind layerKind) sendAgain(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	first, err := buffered(req)
	if err != nil {
		return nil, err
	}
	second := first.Clone(first.Context())
	if first.Body != nil && first.Body != http.NoBody {
		second.Body, _ = first.GetBody()
	}
	if kind == hedging {
		time.AfterFunc(200*time.Millisecond, func() { discard(next.RoundTrip(second)) })
	}
	resp, err := next.RoundTrip(first)
	if kind == hedging || kind == repeating && err == nil && resp.StatusCode < 400 {
		return resp, err
	}
	discard(resp, err)
	return next.RoundTrip(second)
}

func discard(resp *http.Response, err error) {
	if err == nil {
		resp.Body.Close()
	}
}
