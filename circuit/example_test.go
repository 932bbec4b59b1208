package circuit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/saferetry/saferetry/circuit"
)

func ExampleNew() {
	breakers, err := circuit.New(circuit.Settings{Failures: 2, FailingFor: time.Nanosecond, OpenFor: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		err := breakers.Do(context.Background(), "db.example.com", func() circuit.Result { return circuit.Failure })
		fmt.Println(breakers.State("db.example.com"), err)
	}
	// Output:
	// closed <nil>
	// open <nil>
	// open circuit breaker is open
}
