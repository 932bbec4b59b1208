package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachAPIIsCalledUnderItsOwnPolicy(t *testing.T) {
	const want = `CALL                          ATTEMPTS  APPLIED  OUTCOME
charge, whose answer is lost  2         1        succeeded
search, which is down         1         0        transient: no attempts left
search again                  1         0        transient: no attempts left
and again                     0         0        transient: the breaker is open
refund, on the same host      1         1        succeeded
mail, sent but answered 502   1         1        unknown: a repeat could apply it twice
GraphQL query, answered 502   2         0        succeeded

DOWNSTREAM       HOST                 BREAKER
catalog          catalog.example.com  closed
mail             mail.example.com     closed
payments         pay.example.com      closed
payments-search  pay.example.com      open
`
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := run(t.Context(), "downstreams.yaml", &out); err != nil || out.String() != want {
			t.Errorf("%v; got\n%s", err, &out)
		}
	})
}

func TestABadFileIsReported(t *testing.T) {
	file := filepath.Join(t.TempDir(), "bad.yaml")
	if err := os.WriteFile(file, []byte("version: 1\ndownstreams:\n  mail: {timeout: {attempt: 2}}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := run(t.Context(), file, io.Discard); err == nil || !strings.Contains(err.Error(), `bad.yaml:3: policy "mail": timeout.attempt`) {
		t.Errorf("got %v", err)
	}
}
