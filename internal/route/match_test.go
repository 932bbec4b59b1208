package route_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/route"
)

func check(routes ...route.Route) error {
	return route.Check(routes, func(int) error { return nil })
}

func find(t testing.TB, table *route.Table, line string) route.Match {
	method, address, _ := strings.Cut(line, " ")
	u, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	written, _ := table.Find(method, u)
	return written
}

func TestTheMostSpecificRouteWins(t *testing.T) {
	routes := []route.Route{
		{Name: "shops", Host: "*.Shops.test"},
		{Name: "shops at a port", Host: "*.shops.test:8443"},
		{Name: "eu", Host: "*.eu.shops.test", PathPrefix: "/eu"},
		{Name: "admin", Host: "admin.shops.test", PathPrefix: "/admin"},
		{Name: "order", PathPrefix: "/orders/{id}"},
		{Name: "capture", PathPrefix: "/orders/{id}/capture", Method: "POST"},
		{Name: "new", PathPrefix: "/orders/new/{$}"},
		{Name: "files", PathPrefix: "/files/{path...}"},
	}
	if err := check(routes...); err != nil {
		t.Fatal(err)
	}
	table := route.NewTable(routes)
	for line, want := range map[string]string{
		"GET https://A.shops.test./x":             "shops",
		"GET https://a.b.shops.test":              "shops",
		"GET https://a.shops.test:8443":           "shops at a port",
		"GET https://a.eu.shops.test/eu":          "eu",
		"GET https://a.eu.shops.test/us":          "shops",
		"GET https://admin.shops.test/admin":      "admin",
		"GET https://admin.shops.test/orders/1":   "shops",
		"GET https://shops.test":                  "",
		"GET https://.shops.test":                 "",
		"GET https://othershops.test":             "",
		"GET https://a.shops.test.other.test":     "",
		"GET https://a.test/orders":               "",
		"GET https://a.test/orders/9/capture":     "order",
		"POST https://a.test/orders/9/capture":    "capture",
		"POST https://a.test/orders/9/capture/x":  "capture",
		"POST https://a.test/orders/9/captured":   "order",
		"POST https://a.test/orders/a%2F/capture": "capture",
		"POST https://a.test/orders//capture":     "",
		"POST https://a.test/orders/new":          "new",
		"POST https://a.test/orders/new/capture":  "capture",
		"POST https://a.test/orders/new/%7B$%7D":  "order",
		"GET https://a.test/files/a/b":            "files",
	} {
		got := ""
		if m := find(t, table, line); m.Index >= 0 {
			got = routes[m.Index].Name
		}
		if got != want {
			t.Errorf("%s took %q, want %q", line, got, want)
		}
	}
}

func TestOnlyAPostToTheNamedEndpointIsARead(t *testing.T) {
	table := route.NewTable([]route.Route{
		{PathPrefix: "/{index}/search", Reads: true},
		{Host: "rpc.test", PathPrefix: "/Catalog/{method...}", Reads: true},
	})
	for line, want := range map[string]bool{
		"POST http://a.test/books/search":       true,
		"POST http://a.test/books/search/?q=1":  true,
		"POST http://a.test/books/search/saved": false,
		"DELETE http://a.test/books/search":     false,
		"POST http://rpc.test/Catalog/List":     true,
	} {
		if got := find(t, table, line); got.Index < 0 || got.Read != want {
			t.Errorf("%s: %+v, want a read: %v", line, got, want)
		}
	}
}

func TestAConflictNamesBothRoutes(t *testing.T) {
	a := route.Route{Name: "a", PathPrefix: "/orders/{id}/capture"}
	b := route.Route{Name: "b", PathPrefix: "/orders/new", Method: "POST"}
	const want = `policy "b": routes is "POST */orders/new", want no conflict with "* */orders/{id}/capture" of "a": both match "/orders/new/capture"`
	if err := check(a, b); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v", err)
	}
	if err := check(a, route.Route{Name: "b", PathPrefix: "/orders/{n}/capture/{rest...}"}); err == nil || !strings.Contains(err.Error(), `"a" does not have already, as "* */orders/{id}/capture"`) {
		t.Errorf("got %v", err)
	}
	for name, routes := range map[string][]route.Route{
		"a third route decides": {a, b, {Name: "c", PathPrefix: "/orders/new/capture", Method: "POST"}},
		"other methods":         {b, {Name: "a", PathPrefix: a.PathPrefix, Method: "GET"}},
		"other hosts":           {b, {Name: "a", PathPrefix: a.PathPrefix, Host: "*.test"}},
		"one downstream":        {a, {Name: "a", PathPrefix: b.PathPrefix}},
	} {
		if err := check(routes...); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A prefix is a ServeMux pattern that ends in a slash.
func TestPairsOfPathsConflictAndMatchAsInServeMux(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := func(choices ...string) (p string) {
		for i := range random.IntN(4) {
			p += "/" + strings.ReplaceAll(choices[random.IntN(len(choices))], "#", fmt.Sprint(i))
		}
		return p + "/"
	}
	for range 3000 {
		var routes []route.Route
		for _, name := range []string{"first", "second"} {
			routes = append(routes, route.Route{Name: name, PathPrefix: path("a", "b", "{v#}") + []string{"", "", "{$}"}[random.IntN(3)]})
		}
		mux := serveMuxOf(routes)
		if err := check(routes...); (err != nil) != (mux == nil) {
			t.Fatalf("%v: got %v, but ServeMux takes them: %v", routes, err, mux != nil)
		}
		if mux == nil {
			continue
		}
		req := httptest.NewRequest(http.MethodGet, path("a", "b", "c"), nil)
		_, want := mux.Handler(req)
		got := ""
		if m, _ := route.NewTable(routes).Find(req.Method, req.URL); m.Index >= 0 {
			got = routes[m.Index].PathPrefix
		}
		if got != want {
			t.Fatalf("%v: %s took %q, want %q", routes, req.URL, got, want)
		}
	}
}

// serveMuxOf returns nil if the routes conflict.
func serveMuxOf(routes []route.Route) *http.ServeMux {
	defer func() { _ = recover() }()
	mux := http.NewServeMux()
	for _, r := range routes {
		mux.Handle(r.PathPrefix, http.NotFoundHandler())
	}
	return mux
}

func TestAnotherRoutersSpellingIsValidAndGetsAdvice(t *testing.T) {
	for r, want := range map[route.Route]string{
		{Host: ".shops.test"}:                 `write "*.shops.test"`,
		{PathPrefix: "/orders/:id/capture"}:   `write "/orders/{id}/capture"`,
		{PathPrefix: "/orders/<int:number>"}:  `write "/orders/{number}"`,
		{PathPrefix: "/orders/[slug]"}:        `write "/orders/{slug}"`,
		{PathPrefix: "/orders/[0-9]+"}:        `write "/orders/{id}"`,
		{PathPrefix: "/orders/%s"}:            `write "/orders/{id}"`,
		{PathPrefix: "/my%20orders "}:         `write "/my orders"`,
		{PathPrefix: "/v1/models:list"}:       "",
		{PathPrefix: "/$batch/a%2Fb/{id}/"}:   "",
		{Host: "*.a.test", PathPrefix: "/v1"}: "",
	} {
		if got := route.Warning(r); check(r) != nil || !strings.HasSuffix(got, want) || (got == "") != (want == "") {
			t.Errorf("%+v: %v, and the advice is %q; want %q", r, check(r), got, want)
		}
	}
}

func manyRoutes(n int) (routes []route.Route) {
	for i := range n / 2 {
		routes = append(routes,
			route.Route{Name: fmt.Sprint("h", i), Host: fmt.Sprintf("*.s%d.test", i)},
			route.Route{Name: fmt.Sprint("p", i), Host: "*.shops.test", PathPrefix: fmt.Sprintf("/orders/{id}/step%d", i)})
	}
	return routes
}

func BenchmarkFind(b *testing.B) {
	u := &url.URL{Scheme: "https", Host: "a.shops.test", Path: "/orders/9/step4"}
	for _, n := range []int{10, 1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			table := route.NewTable(manyRoutes(n))
			b.ReportAllocs()
			for b.Loop() {
				if m, _ := table.Find(http.MethodPost, u); m.Index != 9 {
					b.Fatal(m)
				}
			}
		})
	}
}
