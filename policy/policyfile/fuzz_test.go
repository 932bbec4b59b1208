package policyfile_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
)

// FuzzLoad checks that a file gives valid policies and routes, or else one line
// that begins with the file's name.
func FuzzLoad(f *testing.F) {
	for _, sample := range []string{"testdata/v1.yaml", "testdata/v1.json"} {
		data, err := os.ReadFile(sample)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(data))
	}
	for _, bad := range badFiles {
		f.Add(bad.content)
	}
	path := write(f, "")
	f.Fuzz(func(t *testing.T, content string) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		policies, err := policyfile.Load(path)
		if err != nil {
			if text := err.Error(); !strings.HasPrefix(text, path+":") || strings.HasPrefix(text, path+":0:") || strings.Contains(text, "\n") {
				t.Fatalf("bad message: %q", text)
			}
			return
		}
		for name, p := range policies {
			if err := p.Validate(); err != nil {
				t.Fatalf("%q loaded, but %v", name, err)
			}
		}
		routes, _ := policyfile.LoadRoutes(path)
		if err := policy.ValidateRoutes(routes...); err != nil {
			t.Fatalf("the routes loaded, but %v", err)
		}
	})
}

func BenchmarkLoadRoutes(b *testing.B) {
	for _, downstreams := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(downstreams), func(b *testing.B) {
			var file strings.Builder
			file.WriteString("version: 1\ndownstreams:\n")
			for i := range downstreams {
				fmt.Fprintf(&file, "  d%d: {preset: stripe, routes: [{host: d%d.example.com}], retry: {maxAttempts: 3}}\n", i, i)
			}
			path := write(b, file.String())
			for b.Loop() {
				if _, err := policyfile.LoadRoutes(path); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
