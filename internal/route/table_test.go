package route_test

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/policy"
)

func TestABadRouteIsNamed(t *testing.T) {
	limited := policy.Policy{Rate: policy.Rate{PerSecond: 1}}
	for want, second := range map[string]policy.Route{
		`name is ""`:                          {Host: "b.test"},
		`host is "…@b.test/?…"`:               {Name: "b", Host: "https://me:secret@b.test/?token=secret"},
		`host is "*.test"`:                    {Name: "b", Host: "*.test"},
		`host is "$HOST"`:                     {Name: "b", Host: "$HOST"},
		"that follows the server too":         {Name: "b", LimitsOf: "a", Policy: policy.GitHub()},
		`method is "GET,POST"`:                {Name: "b", Method: "GET,POST"},
		`pathPrefix is "v1"`:                  {Name: "b", PathPrefix: "v1"},
		`a route that "a" does not have`:      {Name: "b", Host: "A.test", PathPrefix: "/"},
		"used for two different policies":     {Name: "a", Host: "b.test", Policy: limited},
		"the name of another downstream":      {Name: "b", LimitsOf: "c"},
		"no other rate or bulkhead beside it": {Name: "b", LimitsOf: "a", Policy: limited},
	} {
		if err := route.Check([]policy.Route{{Name: "a", Host: "a.test"}, second}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzAPrefixMatchesWholeSegments(f *testing.F) {
	f.Add("/v1/pay", "v1/pay/9")
	f.Add("/v1/pay/", "v1/payouts")
	f.Add("/keyed", "keyed/../other")
	f.Add("/", "")
	f.Fuzz(func(t *testing.T, prefix, rest string) {
		table, err := route.NewTable([]policy.Route{{Name: "a", PathPrefix: prefix}})
		if err != nil {
			t.Skip()
		}
		folder := func(p string) string { return strings.TrimSuffix(path.Clean("/"+p), "/") + "/" }
		want := strings.HasPrefix(folder(rest), folder(prefix))
		if _, got := table.Find("GET", &url.URL{Host: "api.test", Path: "/" + rest}); (got == 0) != want {
			t.Errorf("%q on /%s: got %v", prefix, rest, got)
		}
	})
}
