package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestAMissedOrMissingFigureFails(t *testing.T) {
	var out strings.Builder
	err := report(strings.NewReader(`
BenchmarkStub/POST/client=net-http-2   1  1000 ns/op  18 allocs/op
BenchmarkStub/POST/client=saferetry-2  1  9000 ns/op  31 allocs/op
BenchmarkStub/POST/client=failsafe-2   1  5000 ns/op  74 allocs/op
BenchmarkStub/POST/client=net-http-2   1  2000 ns/op  18 allocs/op
BenchmarkStub/POST/client=saferetry-2  1  4000 ns/op  31 allocs/op
BenchmarkStub/POST/client=failsafe-2   1 10000 ns/op  74 allocs/op
BenchmarkStub/POST/client=net-http-2   1  1000 ns/op  18 allocs/op
BenchmarkStub/POST/client=saferetry-2  1  1900 ns/op  31 allocs/op
BenchmarkStub/POST/client=failsafe-2   1  5000 ns/op  74 allocs/op
`), &out)
	want := regexp.MustCompile(`(?s)failsafe-go's +0.25 +at most 0.45 +met\n.*POST +13.00 +at most 8 +MISSED\n.*GET +NaN +at most 7 +MISSED`)
	if err == nil || err.Error() != "4 targets for memory missed" || !want.MatchString(out.String()) {
		t.Errorf("%v:\n%s", err, &out)
	}
}
