package transport_test

import (
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// mail has its own operation. Its body is built anew, and is a stream with GetBody if slow is set.
func (r *rig) mail(ctx context.Context, to string, slow bool) {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	for name, value := range map[string]string{"to": to, "subject": "paid", "text": "thank you"} {
		_ = form.WriteField(name, value)
	}
	_ = form.Close()
	ctx, _ = policy.Begin(ctx, "")
	req := request(ctx, "POST", r.api.URL+"/messages", body.String())
	if slow {
		req.Body = io.NopCloser(iotest.OneByteReader(strings.NewReader(body.String())))
	}
	req.Header.Set("Content-Type", form.FormDataContentType())
	exchangeWith(r.client, req)
}

func TestMultipartBodiesAreComparedByTheirParts(t *testing.T) {
	r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop)
	outer, _ := policy.Begin(t.Context(), "")
	for _, slow := range []bool{false, true} {
		for customer := range 20 {
			r.mail(outer, fmt.Sprint(1000+customer), slow)
		}
		r.wantLedger(20, 20)
	}
}
