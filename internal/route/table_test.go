package route_test

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/route"
)

func FuzzAPrefixMatchesWholeSegments(f *testing.F) {
	f.Add("/v1/pay", "v1/pay/9")
	f.Add("/v1/pay/", "v1/payouts")
	f.Add("/keyed", "keyed/../other")
	f.Add("/", "")
	f.Fuzz(func(t *testing.T, prefix, rest string) {
		routes := []route.Route{{Name: "a", PathPrefix: prefix}}
		if check(routes...) != nil || strings.Contains(prefix, "{") {
			t.Skip()
		}
		table := route.NewTable(routes)
		folder := func(p string) string { return strings.TrimSuffix(path.Clean("/"+p), "/") + "/" }
		want := strings.HasPrefix(folder(rest), folder(prefix))
		if _, got := table.Find("GET", &url.URL{Host: "api.test", Path: "/" + rest}); (got.Index == 0) != want {
			t.Errorf("%q on /%s: got %v", prefix, rest, got)
		}
	})
}
