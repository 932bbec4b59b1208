package main

import (
	"strings"
	"testing"
)

func TestEndpointsAvoidAHostThatHangs(t *testing.T) {
	got := measureHang(t, spreader{transport: withEndpoints}, layouts[0], 1).median
	if got.calls.served() < 99.9 || got.toSick == 0 || got.sickShare() > 1 {
		t.Errorf("%.1f%% served, and %.2f%% of requests to the sick host; want 99.9%%, and a few but at most 1%%", got.calls.served(), got.sickShare())
	}
}

func TestARoundRobinKeepsSendingToAHostThatHangs(t *testing.T) {
	got := measureHang(t, spreader{transport: overRoundRobin(withFailsafeSized)}, layouts[0], 1).median
	if share := got.sickShare(); share < 19.9 || share > 20.1 {
		t.Errorf("%.1f%% of requests went to the sick host, want a fifth", share)
	}
	if got.requests <= got.calls.calls || got.calls.served() < 85 {
		t.Errorf("%d requests for %d calls served %.1f%%, want retries that save some of the writes that hung", got.requests, got.calls.calls, got.calls.served())
	}
}

func TestHangTableShowsTheTally(t *testing.T) {
	var table strings.Builder
	printHangTable(&table, []hangResult{{layouts[0], "only", &hangTally{calls: group{4, 3}, requests: 8, toSick: 1}}})
	const row = "only 75.0% 12.5%"
	if got := strings.Join(strings.Fields(table.String()), " "); !strings.HasSuffix(got, row) {
		t.Errorf("got %s, want the row %s", got, row)
	}
}
