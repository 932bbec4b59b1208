package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// watch returns what a scene prints when it runs on a bubble's clock.
func watch(t *testing.T, play scene) string {
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) {
		if err := play(&out, transporttest.Config{InMemory: true}); err != nil {
			t.Fatal(err)
		}
	})
	return out.String()
}

// wantInOrder checks that out holds each part, with runs of spaces taken as one.
func wantInOrder(t *testing.T, out string, parts ...string) {
	t.Helper()
	rest := strings.Join(strings.Fields(out), " ")
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("no %q in its place in:\n%s", part, out)
		}
	}
}

func TestOnlyThePeersChargeTwiceOrMislead(t *testing.T) {
	out := watch(t, compareClients)
	var rows []tally
	for _, m := range regexp.MustCompile(`(?m)( +\d+){5}$`).FindAllString(out, -1) {
		var r tally
		if _, err := fmt.Sscan(m, &r.once, &r.twice, &r.never, &r.chargedButFailed, &r.unknown); err != nil || r.once+r.twice+r.never != orders {
			t.Fatalf("row %q does not add up to %d orders (%v)", m, orders, err)
		}
		rows = append(rows, r)
	}
	want := []struct {
		name            string
		twice, misleads bool
	}{
		{"net/http", false, true},
		{"go-retryablehttp", true, true},
		{"go-retryablehttp + key", false, true},
		{"saferetry, Keyed", false, false},
		{"net/http", false, true},
		{"go-retryablehttp", true, true},
		{"go-retryablehttp + key", true, true},
		{"saferetry, Unkeyed", false, false},
		{"saferetry, with lookup", false, false},
	}
	if len(rows) != len(want) {
		t.Fatalf("%d rows, want %d:\n%s", len(rows), len(want), out)
	}
	for i, w := range want {
		wantInOrder(t, out, fmt.Sprint(w.name, " ", rows[i].once))
		if (rows[i].twice > 0) != w.twice || (rows[i].chargedButFailed > 0) != w.misleads {
			t.Errorf("row %d is %+v, want %+v", i+1, rows[i], w)
		}
	}
	if without, with := rows[7].unknown, rows[8].unknown; with > 5 || without < 400 {
		t.Errorf("%d charges are unknown with a lookup and %d without, want at most 5 and hundreds", with, without)
	}
}

func TestReconcileCountsEachKindOfOrder(t *testing.T) {
	told := []policy.Outcome{policy.Succeeded, policy.Succeeded, policy.Transient, policy.Permanent, policy.Unknown, policy.Succeeded}
	var ledger []transporttest.Arrival
	for _, order := range []int{0, 1, 1, 2, 4} {
		ledger = append(ledger, transporttest.Arrival{Body: chargeFor(order), Applied: true}, transporttest.Arrival{Body: chargeFor(3)})
	}
	if got, want := reconcile(told, ledger), (tally{once: 3, twice: 1, never: 2, chargedButFailed: 1, unchargedButPaid: 1, unknown: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestOneCallIsShownAttemptByAttempt(t *testing.T) {
	wantInOrder(t, watch(t, followOneCall),
		"attempt 1", "server: charged client: no answer -> unknown wait",
		"attempt 2", "server: refused client: 503 -> unknown wait",
		"attempt 3", "server: replayed its answer client: 201 -> succeeded outcome: succeeded; decision: continue; charges in the ledger: 1",
		"attempt 1", "server: charged client: no answer -> unknown no retry", "outcome: unknown; decision: halt; charges in the ledger: 1")
}

func TestBreakerOpensInTheOutageAndClosesAfterIt(t *testing.T) {
	out := watch(t, rideOutOutage)
	wantInOrder(t, out, "closed -> open", "half-open -> open", "the server recovers", "half-open -> closed", "a charge succeeds")

	m := regexp.MustCompile(`(\d+) calls made (\d+) requests. The open breaker refused (\d+)`).FindStringSubmatch(out)
	if m == nil {
		t.Fatalf("no totals in:\n%s", out)
	}
	number := func(i int) int { n, _ := strconv.Atoi(m[i]); return n }
	if calls, requests, unsent := number(1), number(2), number(3); requests >= calls || unsent < calls/2 || unsent >= calls {
		t.Errorf("the breaker spared the server too little:\n%s", out)
	}
}
