package redisstore_test

import (
	"context"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/redisstore"
)

// accountOf stands for what the program's authentication has found out.
func accountOf(*http.Request) string { return "account-1" }

func ExampleNew() {
	ctx, sendMail := context.Background(), http.NotFoundHandler()

	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	store, err := redisstore.New(ctx, client)
	if err != nil {
		log.Fatal(err)
	}
	box, err := inbox.New(store, accountOf, inbox.WithKeepUnknown())
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /mail", box.Wrap(sendMail))
}
