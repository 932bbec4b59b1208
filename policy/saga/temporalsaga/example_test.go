package temporalsaga_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/temporalsaga"
)

var (
	checkout *saga.Saga[Order]
	runner   *temporalsaga.Runner[Order]
	temporal client.Client
)

func ExampleRegister() {
	w := worker.New(temporal, "orders", worker.Options{WorkerStopTimeout: 15 * time.Second})
	temporalsaga.Register(w, checkout)
	if err := w.Run(worker.InterruptCh()); err != nil {
		log.Fatal(err)
	}
}

func ExampleRunner_Run() {
	runner, err := temporalsaga.New(temporal, "orders", checkout)
	if err != nil {
		log.Fatal(err)
	}
	rep, err := runner.Run(context.Background(), "order-9", Order{Cents: 4200})
	fmt.Println(rep.Status, err)
}

func ExampleRunner_Cancel() {
	ctx := context.Background()
	if err := runner.Cancel(ctx, "order-9"); err != nil {
		log.Fatal(err)
	}
	rep, err := runner.Get(ctx, "order-9") // Cancel does not wait for the undos
	fmt.Println(rep.Status, err)
}

func ExampleRunner_Halted() {
	for rep, err := range runner.Halted(context.Background()) {
		fmt.Println(rep, err)
	}
}

func ExampleRunner_Resolve() {
	answer := saga.Resolution[Order]{Halt: 1, Finding: saga.Applied, Note: "the charge is on the statement"}
	rep, err := runner.Resolve(context.Background(), "order-9", answer)
	fmt.Println(rep.Status, err)
}

// TestTheManual runs the lines that docs/sagas.md shows.
func TestTheManual(t *testing.T) {
	temporal, err := dial(testenv.Address(t, "SAFERETRY_TEMPORAL"))
	must(t, err)
	defer temporal.Close()
	ctx, queue := t.Context(), rand.Text()
	checkout := define(t, saga.Config[Order]{Name: queue, Steps: []saga.Step[Order]{
		{Name: "pay", Do: func(context.Context, *Order) error { return nil }},
	}})

	must(t, func() error {
		w := worker.New(temporal, queue, worker.Options{WorkerStopTimeout: 15 * time.Second})
		temporalsaga.Register(w, checkout)
		if err := w.Start(); err != nil {
			return err
		}
		defer w.Stop()

		runner, err := temporalsaga.New(temporal, queue, checkout)
		if err != nil {
			return err
		}
		_, err = runner.Run(ctx, "order-9", Order{Cents: 4200})
		return err
	}())
}
