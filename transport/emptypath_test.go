package transport_test

import (
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAURLWithNoPathIsTheSameWriteAsItsRoot(t *testing.T) {
	r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop)
	outer, _ := policy.Begin(t.Context(), "")
	for _, url := range []string{r.api.URL, r.api.URL + "/"} {
		ctx, _ := policy.Begin(outer, "")
		callThrough(r.rt, request(ctx, "POST", url, "x"))
	}
	r.wantLedger(1, 1)
}

func TestAStoredTicketOfAURLWithNoPathStillFitsItsWrite(t *testing.T) {
	const ticket = "ticket1.eyJrZXkiOiJrIiwiZ2l2ZW4iOnRydWUsImJhc2lzIjoia2V5IiwiaGVhZGVyIjoiSWRlbXBvdGVuY3ktS2V5Iiwic3RvcmUiOiJwYXkudGVzdCIsImZpcnN0U2VudCI6IjIwMjYtMTItMzFUMTM6MTg6NTYuNjE2NTE5ODU5WiIsImNhbGxlZCI6InBheS50ZXN0Iiwic2VudFRvIjoicGF5LnRlc3QiLCJ0cmllZCI6InBheS50ZXN0IiwidGFyZ2V0IjoyMzU0OTg4NTQ1fQ.7bcaa18d"
	ctx, _, err := policy.Restore(t.Context(), ticket)
	if err != nil {
		t.Fatal(err)
	}
	callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", "https://pay.test", "x")).want(t, policy.Succeeded, 1)
}
