package main

import (
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

const (
	orders  = 2000
	workers = 16
)

var (
	dropped    = transporttest.ApplyThenDrop
	badGateway = transporttest.ApplyThenStatus(http.StatusBadGateway)
	refused    = transporttest.Refuse(http.StatusServiceUnavailable)

	faults = transporttest.Plan{Seed: 1, Mix: map[transporttest.Fault]float64{dropped: 0.10, badGateway: 0.05, refused: 0.10}}
)

// A tally sets what the server did with each order against what the caller was told.
type tally struct {
	once, twice, never int
	chargedButFailed   int
	unchargedButPaid   int // the caller was told that it succeeded
	unknown            int
}

func compareClients(w io.Writer, server transporttest.Config) error {
	fmt.Fprintf(w, "1. The same %d charges through the same faults\n\n", orders)
	fmt.Fprintf(w, "   The server charges and then drops the connection (%.0f%% of requests), charges\n", 100*faults.Mix[dropped])
	fmt.Fprintf(w, "   and then answers 502 (%.0f%%), or refuses with 503 (%.0f%%).\n\n", 100*faults.Mix[badGateway], 100*faults.Mix[refused])

	const row = "   %-24s %8v %9v %8v %13v %9v\n"
	fmt.Fprintf(w, row, "", "charged", "charged", "not", "charged, but", "told")
	fmt.Fprintf(w, row, "", "once", "twice+", "charged", "told failed", "unknown")
	for _, group := range []struct {
		title      string
		ignoreKeys bool
		contenders []contender
	}{
		{"The server honours keys", false, contenders("saferetry, Keyed", policy.Keyed())},
		{"The server ignores keys", true, append(contenders("saferetry, Unkeyed", policy.Unkeyed()), lookingUp())},
	} {
		fmt.Fprintf(w, "   %s\n", group.title)
		server.Plan, server.IgnoreKeys = faults, group.ignoreKeys
		for _, c := range group.contenders {
			t, err := chargeAll(c, server)
			if err != nil {
				return err
			}
			if t.unchargedButPaid > 0 {
				return fmt.Errorf("%s reported %d charges that the server never made", c.name, t.unchargedButPaid)
			}
			fmt.Fprintf(w, row, "  "+c.name, t.once, t.twice, t.never, t.chargedButFailed, t.unknown)
		}
		fmt.Fprintln(w)
	}
	fmt.Fprint(w, "   For the other clients, \"failed\" is an error or a status that is not 2xx.\n",
		"   A failed charge gets undone or sent again; an unknown one gets looked up.\n",
		"   In the last row the chain looks it up itself, through the same faults.\n\n")
	return nil
}

// chargeAll sends every order's charge to a new server.
func chargeAll(c contender, server transporttest.Config) (tally, error) {
	api, err := server.Start()
	if err != nil {
		return tally{}, err
	}
	defer api.Close()
	client := &http.Client{Transport: c.wrap(api)}

	told := make([]policy.Outcome, orders)
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for order := worker; order < orders; order += workers {
				told[order] = c.outcome(charge(client, api.URL, order, c.key()))
			}
		})
	}
	wg.Wait()
	return reconcile(told, api.Arrivals()), nil
}

func reconcile(told []policy.Outcome, ledger []transporttest.Arrival) tally {
	charged := map[string]int{}
	for _, a := range ledger {
		if a.Applied {
			charged[a.Body]++
		}
	}
	var t tally
	for order, outcome := range told {
		times := charged[chargeFor(order)]
		switch times {
		case 0:
			t.never++
		case 1:
			t.once++
		default:
			t.twice++
		}
		switch {
		case outcome == policy.Unknown:
			t.unknown++
		case outcome != policy.Succeeded && times > 0:
			t.chargedButFailed++
		case outcome == policy.Succeeded && times == 0:
			t.unchargedButPaid++
		}
	}
	return t
}
