// River is the outbox example with its relay on River and PostgreSQL, for those
// with many workers. The points service is killed on the way, as before.
//
//	go run ./river postgres://localhost/test
//
// It works in a schema of its own, which it drops at the end.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/saferetry/saferetry/examples/outbox/internal/demo"
	"github.com/saferetry/saferetry/examples/outbox/points"
)

func main() {
	demo.PlayPoints()
	if len(os.Args) != 2 {
		log.Fatal("want one argument, the URL of a PostgreSQL database")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, url string) error {
	return inNewSchema(ctx, url, func(db *pgxpool.Pool) (err error) {
		stage, err := demo.Start(ctx, out)
		if err != nil {
			return err
		}
		defer stage.Close()

		queue, err := newQueue(db, points.NewClient(stage.URL))
		if err != nil {
			return err
		}
		for n := range demo.Orders {
			if err := placeOrder(ctx, db, queue, fmt.Sprint("customer-", n%3)); err != nil {
				return err
			}
		}
		if err := queue.Start(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, queue.StopAndCancel(ctx)) }()
		return stage.Finish(func() (waiting int, err error) {
			err = db.QueryRow(ctx, "SELECT count(*) FROM river_job WHERE state <> 'completed'").Scan(&waiting)
			return waiting, err
		})
	})
}

// inNewSchema gives use the shop's tables and River's, for as long as it runs.
func inNewSchema(ctx context.Context, url string, use func(*pgxpool.Pool) error) (err error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return err
	}
	schema := "outbox_" + strings.ToLower(rand.Text())
	config.ConnConfig.RuntimeParams["search_path"] = schema
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(ctx, "CREATE SCHEMA "+schema+";"+shopSchema); err != nil {
		return err
	}
	defer func() {
		_, dropErr := db.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
		err = errors.Join(err, dropErr)
	}()
	migrator, err := rivermigrate.New(riverpgxv5.New(db), nil)
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	return use(db)
}
