package policyfile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy/policyfile"
)

// badFiles pairs a file with the start of its message, after the file's name.
var badFiles = []struct{ content, want string }{
	{"", `: the file is empty`},
	{"# nothing\n", `: the file is empty`},
	{"TOKEN=hunter2\n", `:1: the file is a single value, want fields`},
	{"downstreams: {pay: {}}", `:1: version is missing`},
	{"future: 1\nversion: 2\n", `:2: version is 2, newer than the version 1 that this program reads`},
	{"version: 0", `:1: version is 0, want 1`},
	{"version: one", `:1: version is "one", want a whole number`},
	{"version: 1\n", `:1: downstreams is missing or empty`},
	{"version: 1\ndownstreams:\n", `:2: downstreams is missing or empty`},
	{"version: 1\ndownstreams: [pay]", `:2: downstreams is a list, want fields`},
	{"version: 1\ndownstream: {}", `:2: unknown field "downstream", want one of version, downstreams`},
	{"version: 1\ndownstreams: {pay: stripe}", `:2: policy "pay": the downstream is a single value`},
	{"version: 1\ndownstreams: {'': {}}", `:2: a name in downstreams is empty`},
	{head + "  pay:\n", `:4: "downstreams.pay" is repeated, and was first set on line 3`},
	{head + "---\n" + head, `:4: a second document begins here`},
	{pay(`routes: [{pathPrefix: "\/v1"}]`), `: yaml: line 4: found unknown escape character; write / with no backslash`},
	{"// ours\n" + `{"version": 1}`, `:1: a comment begins with //`},
	{"{\n  // ours\n" + `"version": 1}`, `:2: a comment begins with //`},
	{"{\n" + `"version": 1, /* ours */` + "\n}", `:2: a comment begins with //`},
	{pay("keyed: true // it's safe"), `:4: a comment begins with //`},
	{pay("routes:\n  - host: *.shops.test"), `: yaml: line 5: did not find expected alphabetic or numeric character; put a value that begins with *`},
	{pay("routes: [{pathPrefix: /orders/{id}/capture}]"), `: yaml: line 3: did not find expected ',' or '}'; check the commas and braces, and put a path`},
	{pay("answers: {errors: soap}"), `:4: policy "pay": answers.errors is "soap", want one of adyen,`},
	{pay("routes:\n  - pathPrefix: /graphql\n    reads: true"), `:6: policy "pay": reads is true, want false for a GraphQL endpoint`},
	{pay("keyed: maybe # a // b"), `:4: policy "pay": keyed is "maybe"`},
	{pay("routes:\n  - pathPrefix: /*"), `:5: policy "pay": pathPrefix is "/*", want a path with no star`},
	{pay("retry: *" + strings.Repeat("a", 900_000)), `: the alias "*aaaa`},
	{pay("retry: {maxAttempts: 1.000}"), `:4: policy "pay": retry.maxAttempts is 1.000, want a whole number with no point`},
	{pay("retry: {maxAttempts: ' 010'}"), `:4: policy "pay": retry.maxAttempts is " 010", want a number with no leading zero`},
	{pay("retry: {maxAttempts: ''}"), `:4: policy "pay": retry.maxAttempts is "", want a whole number`},
	{pay("routes: [{host: ' '}]"), `:4: policy "pay": host is " ", want a value`},
	{head + "  " + strings.Repeat("n", 513) + ":\n", `:4: a name in downstreams is 513 bytes long, want at most 512`},
	{pay("key: {header: " + strings.Repeat("h", 513) + "}"), `:4: policy "pay": key.header is 513 bytes long, want at most 512`},
	{head + "\tkeyed: true\n", `: yaml: line 4: found character that cannot start any token; indent with spaces`},
	{"```yaml\n" + head + "```\n", `: yaml: found character that cannot start any token; indent with spaces, not tabs, and begin no line`},
	{"version:\u00a01\ndownstreams:\n", `: yaml: line 2: mapping values are not allowed in this context; check this line and those above`},

	{pay("keyd: true"), `:4: policy "pay": unknown field "keyd", want one of preset, routes, limitsOf, keyed,`},
	{pay("retry:\n  max_attempts: 3"), `:5: policy "pay": unknown field "retry.max_attempts", want one of maxAttempts,`},
	{pay(`"a\nb": 1`), `:4: policy "pay": unknown field "a\nb"`},
	{pay("retry:\n  maxAttempts: 3\n  maxAttempts: 3"), `:6: policy "pay": "retry.maxAttempts" is repeated, and was first set on line 5`},
	{pay("preset: strype"), `:4: policy "pay": preset is "strype", want one of adyen,`},
	{pay("retry: 3"), `:4: policy "pay": retry is a single value, want fields`},
	{pay("keyed:"), `:4: policy "pay": keyed is empty, want true or false`},
	{pay("keyed: 1"), `:4: policy "pay": keyed is 1, want true or false`},

	{pay("timeout:\n  attempt: 30"), `:5: policy "pay": timeout.attempt is 30, want a duration with a unit`},
	{pay("timeout: {attempt: 2 seconds}"), `:4: policy "pay": timeout.attempt is "2 seconds", want a duration`},
	{pay("timeout: {attempt: -2s}"), `:4: policy "pay": timeout.attempt is -2s, want`},
	{pay("timeout: {total: 0s}"), `:4: policy "pay": timeout.total is "0s", want more than 0s; forever turns it off`},
	{pay("rate:\n  perSecond: 2,5"), `:5: policy "pay": rate.perSecond is "2,5", want a number such as 2.5`},
	{pay("rate: {perSecond: 2,5}"), `:4: policy "pay": rate.perSecond is "2,5", want a number with no comma`},
	{pay("rate: {perSecond: 1,000, burst: 2}"), `:4: policy "pay": rate.perSecond is "1,000", want a number with no comma`},
	{pay("timeout: {attempt: 2,5s}"), `:4: policy "pay": timeout.attempt is "2,5s", want a number with no comma`},
	{`{"version": 1, "downstreams": {"pay": {"rate": {"perSecond": 2,5}}}}`, `:1: policy "pay": rate.perSecond is "2,5"`},
	{pay("rate: {perSecond: .nan}"), `:4: policy "pay": rate.perSecond is NaN, want 0 to`},
	{pay("rate: {perSecond: 010}"), `:4: policy "pay": rate.perSecond is 010, want a number with no leading zero`},
	{pay("retry: {maxAttempts: 010}"), `:4: policy "pay": retry.maxAttempts is 010, want a number with no leading zero`},
	{pay("retry: {maxAttempts: 2.5}"), `:4: policy "pay": retry.maxAttempts is 2.5, want a whole number`},
	{pay("retry: {maxAttempts: 18446744073709551615}"), `:4: policy "pay": retry.maxAttempts is 18446744073709551615, want a whole number`},
	{pay("retry: {maxAttempts: 0}"), `:4: policy "pay": retry.maxAttempts is 0, want 1 or more; 1 turns retries off`},
	{pay("keyed: true\nretry:\n  maxAttempts: -1"), `:6: policy "pay": retry.maxAttempts is -1, want 1 to 100`},
	{pay("retry:\n  backoff:\n    base: 1s\n    fixed: 1s"), `:7: policy "pay": retry.backoff has fixed beside base or max`},
	{pay("retry:\n  backoff:\n    base: 2s\n    max: 1s"), `:7: policy "pay": retry.backoff.max is 1s, want 2s or more`},
	{pay("retry:\n  backoff:\n    base: 1m"), `:5: policy "pay": retry.backoff.max is 10s, want 1m0s or more`},
	{pay("answers: {final: 402}"), `:4: policy "pay": answers.final is a single value, want a list`},
	{pay("answers: {final: [200]}"), `:4: policy "pay": answers.final is 200, want statuses from 400 to 599`},
	{pay("answers:\n  final:\n    - 402\n    - 5xx"), `:7: policy "pay": answers.final is "5xx", want a whole number`},
	{pay("preset: stripe\nanswers: {refusals: [424]}"), `:5: policy "pay": answers.doubtful is [424], want no status that is also in answers.refusals`},
	{pay("key: {methods: []}"), `:4: policy "pay": key.methods is empty, want at least one method`},
	{pay("key: {header: My Key}"), `:4: policy "pay": key.header is "My Key", want a header's name`},

	{pay("routes: {host: a.example.com}"), `:4: policy "pay": routes is a mapping, want a list`},
	{pay("routes:\n  -"), `:5: policy "pay": an item of routes is empty`},
	{pay("routes:\n  - host:"), `:5: policy "pay": host is empty`},
	{pay("routes:\n  - host: ''"), `:5: policy "pay": host is "", want a value; leave the field out to match any`},
	{pay("routes:\n  - method: GET."), `:5: policy "pay": method is "GET.", want one method`},
	{pay("routes:\n  - path: /v1"), `:5: policy "pay": unknown field "path", want one of host, method, pathPrefix`},
	{pay("routes:\n  - host: a.example.com\n  - host: b.example.com\n    pathPrefix: v1"), `:7: policy "pay": pathPrefix is "v1", want a path`},
	{pay("routes: [{host: a.example.com}]") + "  none:\n  mail:\n    routes:\n      - host: b.example.com\n      - host: A.example.com\n",
		`:9: policy "mail": routes is "* A.example.com", want a route that "pay" does not have already`},
	{pay("routes: [{host: a.example.com}]\nlimitsOf: mail"), `:5: policy "pay": limitsOf is "mail", want the name of another downstream`},
	{pay("limitsOf: mail"), `:4: policy "pay": limitsOf has no effect without routes`},

	{pay("preset: openai\nkeyed: true"), `:5: policy "pay": keyed is true, but the preset sends no key`},
	{pay("routes:\n  - host: a.example.com\n  - pathPrefix: /v1"), `:6: policy "pay": this route has no host`},
	{pay("routes:\n  - method: POST\n  - host: a.example.com"), `:5: policy "pay": this route has no host`},
	{pay("routes:\n  - host: $API_HOST"), `:5: policy "pay": host is "$API_HOST", want a host such as`},
	{pay("routes:\n  - host: a.example.com,b.example.com"), `:5: policy "pay": host is "a.example.com,b.example.com", want a host such as`},
	{pay("routes:\n  - host: “a.example.com”"), `:5: policy "pay": host is "“a.example.com”", want a host such as`},
	{pay("routes:\n  - host: a.example.com\u200b"), `:5: policy "pay": host is "a.example.com\u200b", want a host such as`},
	{head + "# caf\xe9\n", `: yaml: incomplete UTF-8 octet sequence; save the file as UTF-8`},
	{"# caf\xe9\n" + head, `: yaml: invalid trailing UTF-8 octet; save the file as UTF-8`},
	{"# \x93hi\x94\n" + head, `: yaml: invalid leading UTF-8 octet; save the file as UTF-8`},

	{pay("routes: ['https://me:hunter2@a.example.com']"), `:4: policy "pay": an item of routes is a single value`},
	{pay("routes: [{host: 'https://me:hunter2@a.example.com'}]"), `:4: policy "pay": host is `},
	{pay("preset: https://a.example.com?token=hunter2"), `:4: policy "pay": preset is "https://…"`},

	{"version: 1\ndownstreams: &all\n  pay: *all\n", `:3: an alias contains itself`},
	{pay("retry: &r {<<: *r}"), `:4: an alias contains itself`},
	{pay("<<: 3"), `:4: policy "pay": << is a single value, want fields`},
	{pay("retry: " + strings.Repeat("[", 100) + strings.Repeat("]", 100)), `:4: values are nested too deeply`},
	{doublingAliases(), `:16: aliases expand too far`},
}

// doublingAliases is a file of about 1 KiB that stands for 2^40 mappings.
func doublingAliases() string {
	var file strings.Builder
	file.WriteString("version: 1\ndownstreams:\n  d0: &d0 {keyed: true, timeout: {total: 1s, attempt: 1s, bodyIdle: 1s}}\n")
	for i := range 40 {
		fmt.Fprintf(&file, "  d%d: &d%d {<<: [*d%d, *d%d]}\n", i+1, i+1, i, i)
	}
	return file.String()
}

func TestABadFileGetsItsLineAndField(t *testing.T) {
	for _, test := range badFiles {
		path := write(t, test.content)
		policies, err := policyfile.Load(path)
		if policies != nil || err == nil || !strings.HasPrefix(err.Error(), path+test.want) {
			t.Errorf("%.500s\ngot  %.500v\nwant %s", test.content, err, path+test.want)
			continue
		}
		if strings.Contains(err.Error(), "hunter2") || len(err.Error()) > len(path)+400 {
			t.Errorf("the message shows a secret, or is too long: %.500v", err)
		}
		if routes, routesErr := policyfile.LoadRoutes(path); routes != nil || fmt.Sprint(routesErr) != err.Error() {
			t.Errorf("LoadRoutes says %v\nLoad says %v", routesErr, err)
		}
	}
}

func TestWhatOnlyLooksLikeASlipLoads(t *testing.T) {
	for _, fields := range []string{
		"preset: openai\nkeyed: true\nkey: {disabled: false}",
		"preset: openai\nkeyed: true\nkey: {disabled: true}",
		"routes: [{pathPrefix: /v1}, {method: GET}]",
		"routes: [{host: '[::1]:8080'}, {host: bücher.example.}, {host: my_api-2}]",
	} {
		load(t, pay(fields))
	}
}

func TestOneLongValueAliasedOftenIsRefused(t *testing.T) {
	content := pay("key: {methods: [&m " + strings.Repeat("A", 100_000) + strings.Repeat(", *m", 1000) + "]}")
	if _, err := policyfile.Load(write(t, content)); err == nil || !strings.Contains(err.Error(), ":4: aliases expand too far") {
		t.Errorf("got %v", err)
	}
}

func TestAFileOverTheLimitIsRefused(t *testing.T) {
	path := write(t, head+strings.Repeat("#", 1<<20+1-len(head)))
	if _, err := policyfile.Load(path); err == nil || err.Error() != path+": the file is too large, want at most 1 MiB" {
		t.Errorf("got %v", err)
	}
}

func TestAMissingFileCanBeToldApart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "none.yaml")
	if _, err := policyfile.Load(path); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}
