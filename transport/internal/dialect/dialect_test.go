package dialect_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/transport/internal/dialect"
)

// In a body, a final "…" stands for the rest, which did not arrive.
var answers = []struct {
	format string
	status int
	header string
	body   string
	want   dialect.Meaning
	wait   time.Duration
}{
	{"adyen", 200, "", `{"additionalData": {"resultCode": "x"}, "resultCode": "Refused"}`, dialect.Declined, 0},
	{"adyen", 200, "", "\uFEFF" + ` {"resultCode": "Error", "a…`, dialect.Declined, 0},
	{"adyen", 200, "", `{"resultCode": "Authorised", "a…`, dialect.AsStatus, 0},
	{"adyen", 201, "", `{"status": "received"}`, dialect.AsStatus, 0},
	{"adyen", 200, "", `{"pspReference": "1", "resultCode": "Ref…`, dialect.Cut, 0},
	{"adyen", 200, "", `{"pspReference": {"a": 1}`, dialect.Cut, 0},
	{"adyen", 200, "", `…`, dialect.Cut, 0},
	{"adyen", 200, "", `[accepted]`, dialect.AsStatus, 0},
	{"adyen", 204, "", ``, dialect.AsStatus, 0},
	{"adyen", 422, "", `{"errorCode": "704"}`, dialect.InProgress, 0},
	{"adyen", 422, "", `{"errorCode": "130"}`, dialect.Rejected, 0},
	{"adyen", 503, "Transient-Error: true", ``, dialect.Refused, 0},

	{"aws", 400, "X-Amzn-ErrorType: ThrottlingException:http://internal.amazon.com/", ``, dialect.Throttled, 0},
	{"aws", 403, "X-Amzn-Query-Error: RequestThrottled;Sender", ``, dialect.Throttled, 0},
	{"aws", 400, "", `{"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`, dialect.Throttled, 0},
	{"aws", 503, "", `<?xml version="1.0"?><Response><Errors><Error><Code>RequestLimitExceeded</Code>…`, dialect.Throttled, 0},
	{"aws", 400, "", `{"__type": "ValidationException", "message": "ThrottlingException"}`, dialect.AsStatus, 0},
	{"aws", 400, "", `{"code": "IdempotentParameterMismatch"}`, dialect.KeyReused, 0},
	{"aws", 200, "", "\n <Error><Code>InternalError</Code></Error>", dialect.Faulted, 0},
	{"aws", 200, "", `<CompleteMultipartUploadResult/>`, dialect.AsStatus, 0},
	{"aws", 200, "", `   …`, dialect.Cut, 0},

	{"graphql", 200, "", `{"data": {"errors": 1}, "errors": [ ]}`, dialect.AsStatus, 0},
	{"graphql", 200, "", `{"data": {"a": 1}, …`, dialect.Cut, 0},
	{"graphql", 200, "", `{"data": {"a": 1, "b": null}, "errors": [{"path": ["b"], "extensions": {"code": "THROTTLED"}}]}`, dialect.Partial, 0},
	{"graphql", 200, "", `{"data": null, "errors": [{"path": ["b"], "extensions": {"code": "THROTTLED"}}]}`, dialect.Failed, 0},
	{"graphql", 200, "", `{"errors": [{"message": "no such field", "locations": [{"line": 1}]}]}`, dialect.Rejected, 0},
	{"graphql", 200, "", `{"errors": [{"message": "oops"}]}`, dialect.Failed, 0},
	{"graphql", 200, "", `{"errors": [{"locations": [{"line": 1}], "path": ["charge", "receipt"]}]}`, dialect.Failed, 0},
	{"graphql", 400, "", `{"errors": [{"locations": [{"line": 1}], "path": ["charge", "receipt"]}]}`, dialect.Failed, 0},
	{"graphql", 403, "", `{"data": {"charge": 1, "refund": null}, "errors": [{"message": "no"}]}`, dialect.Failed, 0},
	{"graphql", 429, "", `{"errors": [{"path": ["refund"]}]}`, dialect.Faulted, 0},
	{"graphql", 400, "", `{"errors": [{"message": "no such field", "locations": [{"line": 1}]}]}`, dialect.AsStatus, 0},
	{"graphql", 200, "", `{"errors": [{"type": "RATE_LIMITED"}, {"message": "oops"}]}`, dialect.Failed, 0},
	{"graphql", 200, "", `{"errors": "oops"}`, dialect.Failed, 0},
	{"graphql", 400, "", `{"errors": [{"extensions": {"code": "RATELIMITED", "retryAfter": 2}}]}`, dialect.Throttled, 2 * time.Second},
	{"graphql", 200, "", `{"errors": [{"extensions": {"code": "THROTTLED"}}], "extensions": {"cost":
		{"requestedQueryCost": 200, "throttleStatus": {"currentlyAvailable": 50, "restoreRate": 50}}}}`, dialect.Throttled, 3 * time.Second},
	{"graphql", 200, "", `{"data": {"create": {"order": null, "userErrors": [{"field": "a"}]}}}`, dialect.Rejected, 0},
	{"graphql", 200, "", `{"data": {"create": {"order": {"id": 1}, "userErrors": [{"field": "a"}]}}}`, dialect.Partial, 0},
	{"graphql", 200, "", `{"data": {"create": {"userErrors": [{"field": "a"}]}}}`, dialect.Partial, 0},
	{"graphql", 200, "", `{"data": {"create": {"order": {"id": 1}, "userErrors": []}}}`, dialect.AsStatus, 0},
	{"graphql", 200, "", `[{"data": {"a": 1}}, {"errors": [{"type": "RATE_LIMITED"}]}]`, dialect.Partial, 0},
	{"graphql", 200, "", `{"errors": [{"locations": [{}], "extensions": {"code": "INTERNAL_SERVER_ERROR"}}]}`, dialect.Faulted, 0},

	{"jsonrpc", 200, "", `{"result": 1, "error": null}`, dialect.AsStatus, 0},
	{"jsonrpc", 200, "", `{"error": {"code": -32602}}`, dialect.Rejected, 0},
	{"jsonrpc", 200, "", `{"error": {"code": 7}}`, dialect.Failed, 0},

	{"slack", 200, "", `{"ok": true, "members": […`, dialect.AsStatus, 0},
	{"slack", 200, "", `ok`, dialect.AsStatus, 0},
	{"slack", 200, "", `{"ok": false, "error": "channel_not_found"}`, dialect.Rejected, 0},
	{"slack", 200, "", `{"ok": false, "error": "fatal_error"}`, dialect.Faulted, 0},
	{"slack", 200, "", `{"ok": false, "err…`, dialect.Faulted, 0},

	{"github", 403, "", `{"message": "You have exceeded a secondary rate limit."}`, dialect.Throttled, time.Minute},
	{"github", 403, "", `{"message": "Resource not accessible"}`, dialect.AsStatus, 0},
	{"openai", 429, "", `{"error": {"code": null, "type": "insufficient_quota"}}`, dialect.Rejected, 0},
	{"gocardless", 409, "", `{"error": {"errors": [{"reason": "idempotent_creation_conflict"}]}}`, dialect.Applied, 0},
	{"oasis", 412, "Repeatability-Result: rejected", ``, dialect.KeyReused, 0},
	{"oasis", 412, "Repeatability-Result: accepted", ``, dialect.AsStatus, 0},
}

func read(format string, status int, header, body string) dialect.Reading {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Request: httptest.NewRequest(http.MethodPost, "/?uploadId=1", nil)}
	if name, value, ok := strings.Cut(header, ": "); ok {
		resp.Header.Set(name, value)
	}
	return dialect.Read(format, dialect.Answer{Response: resp, Start: func() ([]byte, bool) {
		start, cut := strings.CutSuffix(body, "…")
		return []byte(start), !cut
	}})
}

func TestWhatAnAnswerMeans(t *testing.T) {
	for _, c := range answers {
		if got := read(c.format, c.status, c.header, c.body); got.Meaning != c.want || got.RetryAfter != c.wait {
			t.Errorf("%s %d %s %s: got %v, want %d after %v", c.format, c.status, c.header, c.body, got, c.want, c.wait)
		}
	}
}

// Wherever a body is cut, what is left never promises more than the whole did.
func FuzzACutBodyMakesNoNewPromise(f *testing.F) {
	for _, c := range answers {
		f.Add(c.format, c.status, c.body)
	}
	f.Fuzz(func(t *testing.T, format string, status int, body string) {
		whole := read(format, status, "", body)
		for end := range min(len(body), 300) {
			got := read(format, status, "", body[:end]+"…")
			promises := got.Meaning >= dialect.Applied && got.Meaning <= dialect.Throttled
			if got.RetryAfter < 0 || promises && got != whole && status == http.StatusOK {
				t.Fatalf("%q means %v, but its first %d bytes mean %v", body, whole, end, got)
			}
		}
	})
}
