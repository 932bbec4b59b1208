package wire_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	h2 "github.com/saferetry/saferetry/test/wire/rawhttp2"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// hashing reads the body from GetBody, and passes on a copy of the request with it in a header.
func hashing(t *testing.T, base http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if req.GetBody == nil {
			t.Fatal("the base has no GetBody")
		}
		body, err := req.GetBody()
		if err != nil {
			return nil, err
		}
		defer body.Close()
		signature, _ := io.ReadAll(body)
		req = req.Clone(req.Context())
		req.Header.Set("X-Signature", string(signature))
		return base.RoundTrip(req)
	})
}

func TestSigningBaseHasGetBodyAndNetHTTPCannotUseIt(t *testing.T) {
	api := forgetful(t, transporttest.Succeed, transporttest.Refuse(429), transporttest.ApplyThenDrop)
	client := clientOver(hashing(t, closing(t, api.Base())), unkeyed())
	call(client, post(t.Context(), api.URL)).want(t, policy.Succeeded, 1)
	call(client, post(t.Context(), api.URL)).want(t, policy.Unknown, 2)
	wantCount(t, "arrivals", len(api.Arrivals()), 3)
	for _, a := range api.Arrivals() {
		if a.Header.Get("X-Signature") != payload || a.Body != payload {
			t.Errorf("%q arrived, signed as %q", a.Body, a.Header.Get("X-Signature"))
		}
	}

	for name, loss := range lost {
		t.Run(name, func(t *testing.T) {
			api := h2.Start(t, true, loss)
			call(clientOver(hashing(t, api.Base()), unkeyed()), post(t.Context(), api.URL)).want(t, policy.Unknown, 1)
			wantCount(t, "applied", api.Applied(), 1)
		})
	}
}

func TestBaseCannotRepeatAWriteFromGetBody(t *testing.T) {
	for name, derive := range map[string]func(context.Context) context.Context{
		"traced":   func(ctx context.Context) context.Context { return ctx },
		"untraced": func(context.Context) context.Context { return t.Context() },
	} {
		for _, body := range []string{payload, strings.Repeat("x", 100<<10)} {
			api := forgetful(t, transporttest.ApplyThenDrop)
			base := closing(t, api.Base())
			repeating := roundTripFunc(func(req *http.Request) (*http.Response, error) {
				getBody := req.GetBody
				req = req.Clone(derive(req.Context()))
				req.GetBody = nil
				resp, err := base.RoundTrip(req)
				if again, refused := getBody(); err != nil && refused == nil {
					req.Body = again
					return base.RoundTrip(req)
				}
				return resp, err
			})
			call(clientOver(repeating, unkeyed()), request(t.Context(), http.MethodPost, api.URL, strings.NewReader(body))).want(t, policy.Unknown, 1)
			wantCount(t, name+": applied", api.Applied(), 1)
		}
	}
}

func TestBaseThatCopiesRequestsKeepsTheProofOfARefusedStream(t *testing.T) {
	api := h2.Start(t, true, h2.After(h2.Apply, h2.Status(201)), unprocessed["goaway"])
	base := api.Base()
	client := clientOver(roundTripFunc(func(req *http.Request) (*http.Response, error) { return base.RoundTrip(req.Clone(req.Context())) }), unkeyed())
	call(client, post(t.Context(), api.URL)).want(t, policy.Succeeded, 1)
	call(client, post(t.Context(), api.URL)).want(t, policy.Succeeded, 2)
}
