// Charge is a user's program: it makes one charge whose first answer is lost.
package main

import (
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func main() {
	plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}
	api, err := transporttest.Config{Plan: plan}.Start()
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport.MustNew(policy.Keyed())}
	rep := transport.ReportOf(client.Post(api.URL, "text/plain", strings.NewReader("amount=5")))
	if rep.Outcome != policy.Succeeded || rep.Attempts != 2 || api.Applied() != 1 {
		log.Fatalf("report %+v, ledger %v", rep, api.Arrivals())
	}
	fmt.Println(rep.Outcome, "after", rep.Attempts, "attempts; applied", api.Applied())
}
