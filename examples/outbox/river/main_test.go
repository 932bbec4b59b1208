//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/examples/outbox/internal/demo"
	"github.com/saferetry/saferetry/internal/testenv"
)

func TestMain(m *testing.M) {
	demo.PlayPoints()
	m.Run()
}

func TestEachOrderCountsOnceThoughTheServiceIsKilled(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, testenv.Address(t, "SAFERETRY_POSTGRES")); err != nil {
		t.Fatal(err)
	}
	_, summary, _ := strings.Cut(out.String(), "\n\n")
	var deliveries int
	if _, err := fmt.Sscanf(summary, "30 orders, %d deliveries, 300 points", &deliveries); err != nil || deliveries <= 30 {
		t.Errorf("got:\n%s\nwant 300 points from more than 30 deliveries", &out)
	}
}
