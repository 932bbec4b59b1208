package inbox_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// accountOf stands for what the program's authentication has found out.
func accountOf(*http.Request) string { return "account-1" }

func deliver(h http.Handler, key, body string) {
	r := httptest.NewRequest(http.MethodPost, "/points", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	fmt.Printf("%d, replayed: %t\n", w.Code, w.Header().Get("Idempotent-Replayed") == "true")
}

func ExampleNew() {
	points := 0
	addPoints := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		points += 10
		w.WriteHeader(http.StatusCreated)
	})
	mux := http.NewServeMux()

	box, err := inbox.New(inbox.NewMemoryStore(), accountOf)
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /points", box.Wrap(addPoints))

	deliver(mux, "key-1", `{"order":9}`)
	deliver(mux, "key-1", `{"order":9}`)
	deliver(mux, "key-1", `{"order":10}`)
	fmt.Println(points, "points")
	// Output:
	// 201, replayed: false
	// 201, replayed: true
	// 422, replayed: false
	// 10 points
}

func ExampleWithCanonicalJSON() {
	box, err := inbox.New(inbox.NewMemoryStore(), accountOf, inbox.WithCanonicalJSON())
	if err != nil {
		log.Fatal(err)
	}
	h := box.Wrap(http.HandlerFunc(created))
	deliver(h, "key-1", `{"order":9,"points":10}`)
	deliver(h, "key-1", `{"points": 10, "order": 9}`)
	// Output:
	// 201, replayed: false
	// 201, replayed: true
}

// A full store refuses new keys, and still answers for the old ones.
func ExampleNewMemoryStore() {
	box, err := inbox.New(inbox.NewMemoryStore(inbox.WithMemoryLimit(256)), accountOf)
	if err != nil {
		log.Fatal(err)
	}
	h := box.Wrap(http.HandlerFunc(created))
	for _, key := range []string{"key-1", "key-2", "key-1"} {
		deliver(h, key, "")
	}
	// Output:
	// 201, replayed: false
	// 503, replayed: false
	// 201, replayed: true
}

func ExampleConsumer_Do() {
	consumer, err := inbox.NewConsumer(inbox.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	points := 0
	for range 2 {
		fmt.Println(consumer.Do(context.Background(), "points", "message-1", func(context.Context) error {
			points += 10
			return nil
		}))
	}
	fmt.Println(points, "points")
	// Output:
	// true <nil>
	// false <nil>
	// 10 points
}

func ExampleRelease() {
	ctx, store := context.Background(), inbox.NewMemoryStore()
	consumer, err := inbox.NewConsumer(store)
	if err != nil {
		log.Fatal(err)
	}
	timeOut := func(context.Context) error { return errors.New("the mail server did not answer") }
	sendMail := func(context.Context) error { return nil }

	fmt.Println(consumer.Do(ctx, "mail", "message-1", timeOut))
	_, err = consumer.Do(ctx, "mail", "message-1", sendMail)
	fmt.Println("unknown:", errors.Is(err, inbox.ErrUnknown))

	// The mail server's log shows that nothing was sent.
	released, err := inbox.Release(ctx, store, "mail", "message-1")
	fmt.Println(released, err)
	fmt.Println(consumer.Do(ctx, "mail", "message-1", sendMail))
	// Output:
	// false the mail server did not answer
	// unknown: true
	// true <nil>
	// true <nil>
}

func ExampleReleaseClaim() {
	var logged bytes.Buffer
	ctx, store := context.Background(), inbox.NewMemoryStore()
	consumer, err := inbox.NewConsumer(store, inbox.WithLogger(slog.New(slog.NewJSONHandler(&logged, nil))))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(consumer.Do(ctx, "mail", "message-1", func(context.Context) error { return errors.New("no answer") }))

	var entry struct{ Msg, Key, Claim string }
	if err := json.Unmarshal(logged.Bytes(), &entry); err != nil {
		log.Fatal(err)
	}
	fmt.Println(entry.Key, entry.Msg)

	// The mail server's log shows that nothing was sent.
	released, err := inbox.ReleaseClaim(ctx, store, entry.Claim)
	fmt.Println(released, err)
	// Output:
	// false no answer
	// message-1 inbox: the work did not succeed, and its outcome is unknown
	// true <nil>
}

func ExampleListUnknown() {
	ctx, store := context.Background(), inbox.NewMemoryStore()
	box, err := inbox.New(store, accountOf, inbox.WithKeepUnknown())
	if err != nil {
		log.Fatal(err)
	}
	timeOut := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) })
	deliver(box.Wrap(timeOut), "key-1", "")
	deliver(box.Wrap(timeOut), "key-2", "")
	other, err := inbox.New(store, func(*http.Request) string { return "account-2" }, inbox.WithKeepUnknown())
	if err != nil {
		log.Fatal(err)
	}
	deliver(other.Wrap(timeOut), "key-1", "") // another caller has chosen the same key

	wasSent := func(scope, key string) bool { return scope == "account-1" && key == "key-1" } // says the mail server's log

	const longestRun = 0 // these handlers have returned; in a service, more than WithTimeout

	keys, err := inbox.ListUnknown(ctx, store)
	if err != nil {
		log.Fatal(err)
	}
	for _, k := range keys {
		if k.Key == "" || time.Since(k.Started) < longestRun {
			continue // it was not kept (see WithKeepUnknown), or may still be working
		}
		if wasSent(k.Scope, k.Key) {
			_, err = inbox.SettleClaim(ctx, store, k.Claim, inbox.Answer{Status: http.StatusAccepted})
		} else {
			_, err = inbox.ReleaseClaim(ctx, store, k.Claim)
		}
		if err != nil {
			log.Fatal(err)
		}
	}

	deliver(box.Wrap(http.HandlerFunc(created)), "key-1", "")
	deliver(box.Wrap(http.HandlerFunc(created)), "key-2", "")
	deliver(other.Wrap(http.HandlerFunc(created)), "key-1", "")
	// Output:
	// 504, replayed: false
	// 504, replayed: false
	// 504, replayed: false
	// 202, replayed: true
	// 201, replayed: false
	// 201, replayed: false
}

func ExampleNewConsumer() {
	// The records must outlast the queue's longest backlog.
	consumer, err := inbox.NewConsumer(inbox.NewMemoryStore(), inbox.WithRetention(7*24*time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	for _, reader := range []string{"points", "mail", "points"} {
		applied, err := consumer.Do(context.Background(), reader, "message-1", func(context.Context) error { return nil })
		fmt.Println(reader, applied, err)
	}
	// Output:
	// points true <nil>
	// mail true <nil>
	// points false <nil>
}
