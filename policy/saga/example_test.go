package saga_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type Order struct {
	Cents  int
	Charge string
}

func nothing(context.Context, *Order) error { return nil }

func Example() {
	api, err := transporttest.Config{Plan: transporttest.Plan{Script: []transporttest.Fault{
		transporttest.Succeed, transporttest.Refuse(http.StatusUnprocessableEntity), // sold out
	}}}.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer api.Close()
	ctx := context.Background()

	keyed := &http.Client{Transport: transport.MustNew(policy.Keyed())}     // payments and stock honour keys
	unkeyed := &http.Client{Transport: transport.MustNew(policy.Unkeyed())} // the carrier does not
	post := func(client *http.Client, path string) func(context.Context, *Order) error {
		return func(ctx context.Context, _ *Order) error {
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL+path, nil)
			if err != nil {
				return err
			}
			resp, err := client.Do(req) // the chain adds the step's key, and records the outcome
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
	}
	checkout, err := saga.New(saga.Config[Order]{
		Name: "checkout",
		Steps: []saga.Step[Order]{
			{Name: "pay", Do: post(keyed, "/charges"), Undo: post(keyed, "/refunds"), Policy: policy.Keyed()},
			{Name: "reserve", Do: post(keyed, "/holds"), Undo: post(keyed, "/releases"), Policy: policy.Keyed()},
			{Name: "ship", Do: post(unkeyed, "/parcels"), Policy: policy.Unkeyed()},
		},
		OnEvent: func(e saga.Event) { fmt.Println(e) },
	})
	if err != nil {
		panic(err)
	}
	_, err = checkout.Run(ctx, "order-9", Order{Cents: 4200})
	fmt.Println(errors.Is(err, saga.ErrCompensated))
	// Output:
	// pay: succeeded -> continue
	// reserve: permanent (status 422) -> compensate
	// undo pay: succeeded -> compensated
	// true
}

func ExampleStep_inquiry() {
	charges := map[string]string{} // the downstream's, by key
	charge := func(ctx context.Context, _ *Order) error {
		charges[policy.KeyOf(ctx)] = "ch_7"
		return errors.New("no answer")
	}
	findCharge := func(_ context.Context, key string) (string, error) { return charges[key], nil }

	pay := saga.Step[Order]{
		Name: "pay",
		Do:   charge,
		Inquire: func(ctx context.Context, o *Order) (saga.Finding, error) {
			id, err := findCharge(ctx, policy.KeyOf(ctx))
			if err != nil || id == "" {
				return saga.NotFound, err // an error counts as Undecided
			}
			o.Charge = id
			return saga.Applied, nil
		},
		Settle: time.Minute,
	}

	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{pay}})
	rep, err := checkout.Run(context.Background(), "order-9", Order{})
	fmt.Println(rep.Data.Charge, err)
	// Output: ch_7 <nil>
}

func ExampleAskPerson() {
	approve := saga.Step[Order]{
		Name:   "approve",
		Policy: policy.Idempotent(), // it writes nothing, so a crash need not halt it
		Do: func(_ context.Context, o *Order) error {
			if o.Cents > 100_000 {
				return saga.AskPerson("the order is over 1,000.00")
			}
			return nil
		},
	}

	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{approve}})
	rep, _ := checkout.Run(context.Background(), "order-9", Order{Cents: 250_000})
	fmt.Printf("%s: %s\n", rep.Halt.Reason, rep.Halt.Detail)
	// Output: asked for a person: the order is over 1,000.00
}

func ExampleActionKey() {
	var charged string
	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{
			Name: "pay",
			Do:   func(ctx context.Context, _ *Order) error { charged = policy.KeyOf(ctx); return nil },
			Undo: func(ctx context.Context, _ *Order) error {
				fmt.Println("refunds that charge:", saga.ActionKey(ctx) == charged)
				return nil
			},
		},
		{Name: "ship", Do: func(context.Context, *Order) error { return policy.Mark(errors.New("sold out"), policy.Permanent) }},
	}})
	_, _ = checkout.Run(context.Background(), "order-9", Order{})
	// Output: refunds that charge: true
}

func ExampleSaga_Resolve() {
	ctx := context.Background()
	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{Name: "pay", Do: nothing, Undo: nothing},
		{Name: "ship", Do: func(context.Context, *Order) error { return errors.New("no answer") }},
	}})
	rep, _ := checkout.Run(ctx, "order-9", Order{})
	fmt.Println(rep)

	answer := saga.Resolution[Order]{Halt: rep.Halt.Number, Finding: saga.Applied, Note: "the carrier has the parcel"}
	state, err := checkout.Resolve(rep.State, answer, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	rep, err = checkout.Resume(ctx, state)
	fmt.Println(rep.Status, err)
	// Output:
	// saga checkout "order-9": halted
	//   pay: succeeded, attempts 1, key 2444f2e4-779a-8e3f-8507-a11e92cd2bfd
	//   ship: unknown, attempts 1, key 9ecbf12d-965c-8372-a831-c3631ca6340c
	//     last error: no answer
	//   halt 1: in doubt at ship (key 9ecbf12d-965c-8372-a831-c3631ca6340c): the step has no inquiry
	// completed <nil>
}

func ExampleSaga_Table() {
	inquire := func(context.Context, *Order) (saga.Finding, error) { return saga.Applied, nil }
	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
		{Name: "pay", Do: nothing, Undo: nothing, Inquire: inquire, Settle: time.Minute, Policy: policy.Keyed()},
		{Name: "ship", Do: nothing},
	}})
	fmt.Print(checkout.Table())
	// Output:
	// OPERATION  TRANSIENT                       PERMANENT   UNKNOWN
	// pay        retry (4 attempts), compensate  compensate  inquire (settles in 1m0s), retry, halt
	// undo pay   retry (4 attempts), halt        halt        retry, halt
	// ship       retry (4 attempts), compensate  compensate  halt
}

// A driver for one process. With several, each save must be a compare-and-swap.
func ExampleState() {
	ctx := context.Background()
	checkout, _ := saga.New(saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{{Name: "pay", Do: nothing}}})
	save := func(state saga.State) {
		text, _ := json.Marshal(state)
		fmt.Println(json.Valid(text), checkout.Report(state).Operations[0].Outcome)
	}

	state, err := checkout.Start("order-9", Order{}, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	for state.Status().Active() {
		time.Sleep(time.Until(state.Due()))
		now := time.Now()
		save(state.Interrupted(now))
		state = checkout.Advance(ctx, state, now)
		save(state)
	}
	// Output:
	// true unknown
	// true succeeded
}
