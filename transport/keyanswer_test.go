package transport_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func TestAnErrorThatEchoesTheKeysFieldIsNotAboutTheKey(t *testing.T) {
	s := serveWith(t, func(w http.ResponseWriter, r *http.Request) {
		b, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusUnprocessableEntity)
		fmt.Fprintf(w, `{"detail":[{"type":"missing","loc":["body","amount"],"msg":"Field required","input":%s}]}`, b)
	})
	status, err := sendText(t.Context(), quickClient(policy.Keyed()), "POST", s.URL, `{"idempotency_key":"k-1"}`, "Idempotency-Key", "k-1")
	if status != 422 {
		t.Errorf("status %d, %v", status, err)
	}
}

func TestAZippedAnswerAboutTheKeyIsRead(t *testing.T) {
	s := serveWith(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusBadRequest)
		z := gzip.NewWriter(w)
		_, _ = io.WriteString(z, `{"error":{"type":"idempotency_error","message":"Keys for idempotent requests can only be used with the same parameters they were first used with. Try using a key other than that if you meant to execute a different request."}}`)
		z.Close()
	})
	for _, h := range [][]string{nil, {"Accept-Encoding", "gzip"}} {
		ctx, op := policy.Begin(t.Context(), "order-9")
		_, err := sendText(ctx, quickClient(policy.Stripe()), "POST", s.URL, "10", h...)
		if o := op.Report(err).Outcome; o != policy.Unknown {
			t.Errorf("%v: %v", h, o)
		}
	}
}
