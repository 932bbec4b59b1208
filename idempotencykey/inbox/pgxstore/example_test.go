package pgxstore_test

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
)

// accountOf stands for what the program's authentication has found out.
func accountOf(*http.Request) string { return "account-1" }

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := pgxstore.New(ctx, pool)
	if err != nil {
		log.Fatal(err)
	}
	go store.KeepPurging(ctx)

	box, err := inbox.New(store, accountOf)
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /points", box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := pgxstore.Tx(r.Context()).Exec(r.Context(), "UPDATE balances SET points = points + 10 WHERE account = $1", accountOf(r))
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolls back
		}
	})))
}
