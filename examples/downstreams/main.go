// Downstreams calls three faulty APIs through one client, configured by one file.
// The APIs run in memory. From the root of the checkout:
//
//	go run ./examples/downstreams [file]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"text/tabwriter"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
	"github.com/saferetry/saferetry/transport"
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background(), cmp.Or(flag.Arg(0), "examples/downstreams/downstreams.yaml"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, file string, out io.Writer) error {
	apis, err := startAPIs()
	if err != nil {
		return err
	}
	defer apis.close()

	routes, err := policyfile.LoadRoutes(file)
	if err != nil {
		return err
	}
	rt, err := transport.New(policy.Unkeyed(), transport.WithRoutes(routes...), transport.WithBase(apis))
	if err != nil {
		return err
	}
	client := &http.Client{Transport: rt}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CALL\tATTEMPTS\tAPPLIED\tOUTCOME")
	for _, c := range []struct {
		ctx               context.Context
		name, method, url string
	}{
		{ctx, "charge, whose answer is lost", http.MethodPost, "http://pay.example.com/v1/charges"},
		{ctx, "search, which is down", http.MethodGet, "http://pay.example.com/v1/charges/search"},
		{ctx, "search again", http.MethodGet, "http://pay.example.com/v1/charges/search"},
		{ctx, "and again", http.MethodGet, "http://pay.example.com/v1/charges/search"},
		{ctx, "refund, on the same host", http.MethodPost, "http://pay.example.com/v1/refunds"},
		{ctx, "mail, sent but answered 502", http.MethodPost, "http://mail.example.com/messages"},
		{transport.AsRead(ctx), "GraphQL query, answered 502", http.MethodPost, "http://catalog.example.com/graphql"},
	} {
		before := apis.applied()
		rep := call(c.ctx, client, c.method, c.url)
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\n", c.name, rep.Attempts, apis.applied()-before, describe(rep))
	}

	fmt.Fprintln(table, "\nDOWNSTREAM\tHOST\tBREAKER")
	for _, s := range rt.Snapshot() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", s.Downstream, s.Host, s.Breaker)
	}
	return table.Flush()
}

func call(ctx context.Context, client *http.Client, method, url string) policy.Report {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return policy.Report{Outcome: policy.Permanent, Cause: err}
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

func describe(rep policy.Report) string {
	if rep.Reason == "" {
		return rep.Outcome.String()
	}
	return fmt.Sprintf("%s: %s", rep.Outcome, rep.Reason)
}
