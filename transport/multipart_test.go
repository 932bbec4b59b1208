package transport_test

import (
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net/textproto"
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

// batch sends an OData batch, whose change set has a boundary of its own.
func (r *rig) batch(ctx context.Context, order int, slow bool) {
	var body strings.Builder
	batch, changes := multipart.NewWriter(&body), multipart.NewWriter(&body)
	_, _ = batch.CreatePart(textproto.MIMEHeader{"Content-Type": {"multipart/mixed; boundary=" + changes.Boundary()}})
	change, _ := changes.CreatePart(textproto.MIMEHeader{"Content-Type": {"application/http"}})
	_, _ = fmt.Fprintf(change, "POST /orders HTTP/1.1\r\n\r\n{\"id\":%d}", order)
	_, _ = changes.Close(), batch.Close()
	ctx, _ = policy.Begin(ctx, "")
	req := request(ctx, "POST", r.api.URL+"/$batch", body.String())
	if slow {
		req.Body = io.NopCloser(iotest.OneByteReader(strings.NewReader(body.String())))
	}
	req.Header.Set("Content-Type", "multipart/mixed; boundary="+batch.Boundary())
	exchangeWith(r.client, req)
}

func TestNestedMultipartBodiesAreComparedByTheirParts(t *testing.T) {
	r := onSockets(t, policy.Unkeyed(), transporttest.ApplyThenDrop)
	outer, _ := policy.Begin(t.Context(), "")
	for _, slow := range []bool{false, true} {
		r.batch(outer, 1, slow)
		r.batch(outer, 2, slow)
		r.wantLedger(2, 2)
	}
}
