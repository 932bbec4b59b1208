package policy_test

import (
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestABadRouteIsNamed(t *testing.T) {
	limited := policy.Policy{Rate: policy.Rate{PerSecond: 1}}
	for want, second := range map[string]policy.Route{
		`name is ""`:                          {Host: "b.test"},
		`host is "…@b.test/?…"`:               {Name: "b", Host: "https://me:secret@b.test/?token=secret"},
		`host is "a*.test"`:                   {Name: "b", Host: "a*.test"},
		`host is "*."`:                        {Name: "b", Host: "*."},
		"a path with no star":                 {Name: "b", PathPrefix: "/orders/*"},
		"each variable is a whole segment":    {Name: "b", PathPrefix: "/orders/{id}.json"},
		"nothing after {rest...}":             {Name: "b", PathPrefix: "/{rest...}/x"},
		`host is "$HOST"`:                     {Name: "b", Host: "$HOST"},
		"that follows the server too":         {Name: "b", LimitsOf: "a", Policy: policy.GitHub()},
		`method is "GET,POST"`:                {Name: "b", Method: "GET,POST"},
		"a pathPrefix beside it":              {Name: "b", Host: "b.test", Reads: true},
		"the method POST beside it":           {Name: "b", Method: "PUT", PathPrefix: "/search", Reads: true},
		"false for a GraphQL endpoint":        {Name: "b", PathPrefix: "/admin/{v}/graphql.json", Reads: true},
		`pathPrefix is "v1"`:                  {Name: "b", PathPrefix: "v1"},
		`a route that "a" does not have`:      {Name: "b", Host: "A.test", PathPrefix: "/"},
		"used for two different policies":     {Name: "a", Host: "b.test", Policy: limited},
		"the name of another downstream":      {Name: "b", LimitsOf: "c"},
		"no other rate or bulkhead beside it": {Name: "b", LimitsOf: "a", Policy: limited},
	} {
		if err := policy.ValidateRoutes(policy.Route{Name: "a", Host: "a.test"}, second); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
