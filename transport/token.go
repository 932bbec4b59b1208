package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/internal/rpcstatus"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/tokens"
)

// WithToken puts an access token on each attempt to the named downstream. The name
// of the default policy is "". An *oauth2.Token of golang.org/x/oauth2 is a T, so
// fetch can be the Token method of a clientcredentials.Config. sharedWith names
// further downstreams that use the same token, such as an API's routes with other policies.
//
// fetch must get a new token each time. It is called when there is no valid one,
// once for all the calls that wait, with a context of its own. If it fails, the
// attempt is not sent, and is Transient unless the error has a [policy.Mark] that
// says Permanent.
//
// After a 401, or an RPC's code for it, the request is sent once more with a new
// token and the same key.
//
// A request that has its own Authorization header gets no token, and neither does
// one that has been redirected to another origin.
func WithToken[T interface {
	Valid() bool
	SetAuthHeader(*http.Request)
}](downstream string, fetch func(context.Context) (T, error), sharedWith ...string) Option {
	return func(c *config) {
		if fetch == nil {
			c.invalid = fmt.Errorf("WithToken(%q): the function is nil", downstream)
		}
		c.hasTokens = true
		cache := &tokens.Cache{Fetch: func(ctx context.Context) (*tokens.Token, error) {
			token, err := fetch(ctx)
			if err != nil {
				return nil, err
			}
			sample := http.Request{Header: http.Header{}}
			token.SetAuthHeader(&sample)
			return &tokens.Token{Header: sample.Header, Valid: token.Valid}, nil
		}}
		for _, name := range append([]string{downstream}, sharedWith...) {
			c.hooks.bind("WithToken", name).tokens = cache
		}
	}
}

// longestFetch ends a fetch that hangs, so that a later call can start another.
const longestFetch = 30 * time.Second

// authorize is the step that adds tokens. It stands above the limits, so an attempt
// holds nothing while it waits for one.
type authorize struct{ next step }

func (t *authorize) enter(*exchange) handler { return t }

func (t *authorize) roundTrip(x *exchange) *result {
	cache := x.bound().tokens
	if cache == nil || cache.IsFetching(x.req.Context()) || x.req.Header.Get("Authorization") != "" || x.redirectedAway() {
		return t.next.enter(x).roundTrip(x)
	}
	first, token := t.send(x, cache)
	if !first.unauthenticated() {
		return first
	}
	cache.Reject(token)
	if first.Outcome != policy.Permanent || first.Settles || !x.canResend() {
		return first
	}

	x.emit(Event{Kind: EventRetry, Outcome: first.Outcome, Status: first.status(), Reason: policy.ReasonToken})
	first.discard()
	second, _ := t.send(x, cache)
	if second.local {
		second.err = fmt.Errorf("%w, after the downstream refused its token", second.err)
	}
	return second
}

func (r *result) unauthenticated() bool {
	if r.resp == nil {
		return false
	}
	if r.from != nil && errors.Is(r.from.result.err, rpcError(rpcstatus.Unauthenticated)) {
		return true
	}
	return r.resp.StatusCode == http.StatusUnauthorized
}

func (t *authorize) send(x *exchange, cache *tokens.Cache) (*result, *tokens.Token) {
	token, err := x.tokenFrom(cache)
	if err != nil {
		outcome, isMarked := markedNotApplied(err)
		if !isMarked {
			outcome = policy.Transient
		}
		return x.refuse(outcome, policy.ReasonToken, fmt.Errorf("getting an access token: %w", err)), nil
	}
	with := *x
	with.req = x.req.WithContext(x.req.Context())
	with.req.Header = make(http.Header, len(x.req.Header)+1)
	maps.Copy(with.req.Header, x.req.Header)
	maps.Copy(with.req.Header, token.Header.Clone())
	return t.next.enter(&with).roundTrip(&with), token
}

func (x *exchange) tokenFrom(cache *tokens.Cache) (*tokens.Token, error) {
	if token := cache.Current(); token != nil {
		return token, nil
	}
	ctx, cancel := x.waitContext()
	defer cancel()
	token, err := cache.Await(ctx, longestFetch)
	if err != nil {
		return nil, cmp.Or(interruption(x.req), redact.Error(firstLine{err}, x.req.URL))
	}
	return token, nil
}

// firstLine shortens an error. Package oauth2 puts the whole body of the token
// endpoint's answer on the next line, and that may repeat a secret.
type firstLine struct{ error }

func (e firstLine) Error() string {
	line, _, _ := strings.Cut(e.error.Error(), "\n")
	return line
}

func (e firstLine) Unwrap() error { return e.error }

// redirectedAway reports whether the caller's client, or a layer below it, has
// followed a redirect to another origin. Each is judged by the URLs that it saw,
// since a layer between may rewrite them. A poll or a lookup shares its write's answer.
func (x *exchange) redirectedAway() bool {
	called := x.call.exchange.req
	return leftOrigin(called) || x.req.Response != called.Response && leftOrigin(x.req) || x.subject().withholdsToken(called)
}

// leftOrigin reports whether a redirect has led req to another scheme or host.
// http.Client keeps a Host header of the caller's for a Location such as //cdn.test/.
func leftOrigin(req *http.Request) bool {
	for hop := req.Response; hop != nil; hop = hop.Request.Response {
		from := hop.Request
		if from == nil || from.URL == nil || from.URL.Scheme != req.URL.Scheme {
			return true
		}
		if to := route.Host(req.URL); to != route.Host(from.URL) && to != hostHeader(from) {
			return true
		}
	}
	return false
}
