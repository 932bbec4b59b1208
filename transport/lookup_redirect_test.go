package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// redirectingShop redirects the read at /find/9 or /search, and loses the answer to the first charge.
type redirectingShop struct {
	redirect   int
	to         string
	losesWrite bool // the first charge is not applied either

	writes, charges int
}

func (s *redirectingShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/charges":
		if s.writes++; s.writes > 1 || !s.losesWrite {
			s.charges++
		}
		if s.writes == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	case "/find/9", "/search":
		http.Redirect(w, r, s.to, s.redirect)
	case "/search/", "/results/1":
		if s.charges == 0 || r.URL.Path == "/search/" && r.Method == http.MethodGet && r.URL.RawQuery == "" {
			w.WriteHeader(http.StatusNotFound)
		}
	case "/login":
		_, _ = io.WriteString(w, "<html>Sign in</html>")
	default:
		w.Header().Set("Content-Type", "text/html")
		if s.charges == 0 || !strings.Contains(r.URL.Path, "/find/9") {
			w.WriteHeader(http.StatusNotFound)
		}
	}
}

func TestALookupIsBelievedOnlyIfItsRedirectKeepsTheQuestion(t *testing.T) {
	for name, c := range map[string]struct {
		shop     redirectingShop
		searches bool
		believed bool
	}{
		"a login page":                      {shop: redirectingShop{redirect: 302, to: "/login", losesWrite: true}},
		"a login page that is missing":      {shop: redirectingShop{redirect: 302, to: "/accounts/login/?next=/find/9"}},
		"a search that loses its body":      {shop: redirectingShop{redirect: 301, to: "/search/"}, searches: true},
		"a slash is added":                  {shop: redirectingShop{redirect: 301, to: "/find/9/", losesWrite: true}, believed: true},
		"a prefix and a format are added":   {shop: redirectingShop{redirect: 302, to: "/v2/find/9.json", losesWrite: true}, believed: true},
		"a search that keeps its body":      {shop: redirectingShop{redirect: 308, to: "/search/", losesWrite: true}, searches: true, believed: true},
		"a search that leads to its result": {shop: redirectingShop{redirect: 303, to: "/results/1", losesWrite: true}, searches: true, believed: true},
		"a search that moves to the query":  {shop: redirectingShop{redirect: 302, to: "/search/?order=9", losesWrite: true}, searches: true, believed: true},
	} {
		for _, asker := range []string{"WithLookup", "Do", "saga"} {
			for _, baseFollows := range []bool{false, true} {
				namedBubble(t, fmt.Sprint(name, ",", asker, ",", baseFollows), func(t *testing.T) {
					shop := c.shop
					base := served(&shop)
					if direct := base; baseFollows {
						base = baseFunc((&http.Client{Transport: baseFunc(func(req *http.Request) (*http.Response, error) {
							resp, err := direct.RoundTrip(req)
							resp.Request = req // as a real transport does
							return resp, err
						})}).Do)
					}

					got := chargeAndAsk(t, asker, base, quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
						read := request(ctx, http.MethodGet, "http://a.test/find/9", "")
						if c.searches {
							read = request(transport.AsRead(ctx), http.MethodPost, "http://a.test/search", "order=9")
						}
						return byStatus(callThrough(rt, read).Status)
					})

					if sentAgain := shop.writes > 1; sentAgain != c.believed || shop.charges > 1 || !c.believed && got == "<nil>" {
						t.Errorf("%d writes made %d charges, and got %s", shop.writes, shop.charges, got)
					}
				})
			}
		}
	}
}
