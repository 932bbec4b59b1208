package transporttest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// audit serves handler, which counts its effects in charges, and audits it.
func audit(handler http.Handler, charges *atomic.Int64) transporttest.Findings {
	server := httptest.NewServer(handler)
	defer server.Close()
	ctx := context.Background()

	found, err := transporttest.Audit{
		Request: func(n int) (*http.Request, error) {
			return http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/charges", strings.NewReader(fmt.Sprint("order ", n)))
		},
		Effects: func(context.Context) (int, error) { return int(charges.Load()), nil },
		Base:    server.Client().Transport,
	}.Run(ctx)
	if err != nil {
		panic(err) // the audit could not get its evidence
	}
	return found
}

func ExampleAudit() {
	var charges atomic.Int64
	box, err := inbox.New(inbox.NewMemoryStore(), func(*http.Request) string { return "the only caller" })
	if err != nil {
		panic(err)
	}
	handler := box.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges.Add(1) }))

	found := audit(handler, &charges)
	for _, check := range found.Checks {
		fmt.Println(check.Grade, check.Name)
	}
	fmt.Println("Keyed:", found.Policy.Keyed)
	// Output:
	// pass repeat
	// pass new key
	// pass concurrent duplicates
	// pass changed payload
	// pass abandoned request
	// Keyed: true
}

func ExampleAudit_ignoredKeys() {
	var charges atomic.Int64
	handler := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges.Add(1) })

	fmt.Println(audit(handler, &charges))
	// Output:
	// fail  repeat: applied again under the same key: the server ignores keys
	// p := policy.Unkeyed()
}

func ExampleAudit_checkThenAct() {
	var charges atomic.Int64
	var seen sync.Map
	handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		if _, done := seen.Load(key); !done {
			time.Sleep(10 * time.Millisecond) // the call to the bank
			charges.Add(1)
			seen.Store(key, true)
		}
	})

	fmt.Println(audit(handler, &charges))
	// Output:
	// pass  repeat: not applied again; answered 200 with no replay marker
	// pass  new key: the same payload was applied anew, so the key is what stops a repeat
	// fail  concurrent duplicates: copies sent together were applied more than once: the server checks the key and then acts, without a lock or a unique constraint
	// p := policy.Unkeyed()
}
