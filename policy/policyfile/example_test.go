package policyfile_test

import (
	"fmt"
	"log"

	"github.com/saferetry/saferetry/policy/policyfile"
)

func ExampleLoad() {
	policies, err := policyfile.Load("testdata/v1.yaml")
	if err != nil {
		log.Fatal(err)
	}
	payments := policies["payments"]
	fmt.Println(payments.Keyed, payments.Rate.PerSecond)
	// Output: true 2.5
}

func ExampleLoadRoutes() {
	routes, err := policyfile.LoadRoutes("testdata/v1.yaml")
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range routes {
		fmt.Println(r.Name, r.Host+r.PathPrefix)
	}
	// Output:
	// payments api.stripe.com
	// payments-search api.stripe.com/v1/charges/search
	// payments-search api.stripe.com/v1/customers/search
	// ledger ledger.example.com:8443
}
