package oteltransport_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/oteltransport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func ExampleNew() {
	exporter := tracetest.NewInMemoryExporter()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)))
	api, err := transporttest.Config{Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}}.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer api.Close()

	rt, err := oteltransport.New(policy.Keyed(), oteltransport.Config{})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: rt}

	req, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, api.URL+"/charges", nil)
	if resp, err := client.Do(req); err == nil {
		resp.Body.Close()
	}
	for _, span := range exporter.GetSpans() {
		fmt.Println(span.Name, span.Status.Code)
	}
	// Output:
	// POST Error
	// POST Unset
}
