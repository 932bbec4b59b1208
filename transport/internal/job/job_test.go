package job_test

import (
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/job"
)

var monitor, location, result = job.Monitor{HasStatus: true}, job.Monitor{}, job.Monitor{IsResult: true}

// read takes a final "…" for the rest of a long body.
func read(m job.Monitor, path, body string) policy.Finding {
	body, cut := strings.CutSuffix(body, "…")
	finding, _ := m.Read(job.Answer{Status: 200, Body: []byte(body), Whole: !cut, Path: path, WritePath: "/orders/9/cancel"})
	return finding
}

func TestAnAnswerThatIsNotUnderstoodDecidesNothing(t *testing.T) {
	for _, body := range []string{
		`{"status":"DONE","error":{"errors":[{"code":"QUOTA_EXCEEDED"}]}}`,
		`{"status":"completed","errors":[{"code":"declined"}]}`,
		`{"status":"completed","conclusion":"timed_out"}`,
		`{"status":"completed","result":{"failedCount":2}}`,
		`{"status":"completed","success":false}`,
		`{"status":{"state":"RUNNING"}}`,
		`{"status":{"state":"DONE","errorResult":{"reason":"invalid"}}}`,
		`{"state":{"life_cycle_state":"TERMINATED","result_state":"FAILED"}}`,
		`{"status":"failed","state":"done"}`,
		`{"done":true,"error":"card declined"}`,
		`{"done":false}`,
		`{"status":"success","data":{"payout":{"status":"pending"}}}`,
		`{"status":"completed","result":{"status":"failed"}}`,
		`{"status":"completed","result":{"success":false}}`,
		`{"status":"success","data":{"progress":40}}`,
		`{"status":"success","data":{"progress":1}}`,
		`{"status":"success","data":{"payout":{"status":"on_hold"}}}`,
		`{"status":"success","data":{"payout":{"state":"on_hold"}}}`,
		`{"status":"failed","done":false}`,
		`{"status":"error","message":"Too many requests."}`,
		`{"status":"error","name":"RateLimitError"}`,
		`{"status":"error","id":"","message":"Try later."}`,
		`{"id":1,"status":"failed","will_retry":true}`,
		`{"id":1,"status":"failed","retries_left":3}`,
		`{"id":1,"status":"failed","attempt":1,"max_attempts":5}`,
		`{"id":1,"status":"failed","final":false}`,
		`{"id":1,"status":"failed","retry_at":"2026-01-01T00:00:00Z"}`,
		`{"resultCode":"Refused"}`,
		`{"status":"completed","result":{"resultCode":"Refused"}}`,
		`{"status":"completed","response":{"status":402}}`,
		`{"status":"completed","status_code":402}`,
		`{"status":"completed","httpStatus":500}`,
		`{"status":"completed","result":{"approved":false}}`,
		`{"status":"completed","result":{"decline_code":"insufficient_funds"}}`,
		`{"id":1,"paid":false}`,
		`{"result":"FAILURE"}`,
		`{"properties":{"provisioningState":"Failed"}}`,
		`[{"status":"failed"}]`,
		`{"id":1,"done":true,"imported":99,"status":[{"row":3,"status":"failed"}]}`,
		`{"id":"j1","done":true,"imported":99,"data":[{"row":3,"status":"failed"}]}`,
		`{status: "failed"}`,
		`<job><status>failed</status></job>`,
		`RUNNING`,
		`…`,
	} {
		for _, m := range []job.Monitor{monitor, location, result} {
			if got := read(m, "/jobs/1", body); got != policy.Undecided {
				t.Errorf("%+v reads %s as %v", m, body, got)
			}
		}
	}
	for _, body := range []string{
		`{"id":1,"completed_at":null}`, `{"status":3}`, `{"status":{"code":3}}`, `{"exportStatus":"ARCHIVED"}`, `{"progress":1}`, `{"input":[{"sku":…`, `{"message":"It has failed."}`,
		`{"status":"success","result":{"progress":40}}`,
		`{"statusCode":200,"body":"{\"status\":\"FAILED\"}"}`,
		`{"success":true,"result":{"status":"on_hold"}}`, `{"payout":{"status":"denied"}}`, `{"status":"completed","result":{"status":"rejected"}}`,
	} {
		if got := read(location, "/jobs/1", body); got != policy.Undecided {
			t.Errorf("%s is %v", body, got)
		}
	}
}

func TestAnAnswerThatIsUnderstoodDecides(t *testing.T) {
	for _, c := range []struct {
		at   job.Monitor
		body string
		want policy.Finding
	}{
		{monitor, `{"status":"Succeeded","error":null,"errors":[],"failed":0}`, policy.Applied},
		{monitor, `{"status":"Succeeded","result":{"status":"cancelled"}}`, policy.Applied},
		{monitor, `{"status":"succeeded","pages":[{"text":"pending"},{"te…`, policy.Applied},
		{monitor, `{"status":"succeeded","progress":1.0}`, policy.Applied},
		{monitor, `{"status":"success","data":{"progress":100}}`, policy.Applied},
		{monitor, `{"status":"completed","result":{"status":"active"}}`, policy.Applied},
		{monitor, `{"status":{"state":"DONE"}}`, policy.Applied},
		{monitor, `{"status":"Failed","error":{"code":"Conflict","status":409}}`, policy.Failed},
		{monitor, `{"id":1,"status":"error"}`, policy.Failed},
		{monitor, `{"status":"failed","will_retry":false,"retry_at":null}`, policy.Failed},
		{monitor, `{"status":"success","data":{"status":"error"}}`, policy.Undecided},
		{monitor, `{"status":"completed","statusCode":201,"response":{"status":200}}`, policy.Applied},
		{monitor, `{"status":"success","statusCode":200}`, policy.Applied},
		{monitor, `{"status":"succeeded","max_attempts":5}`, policy.Applied},
		{monitor, `{"status":"failed","retries_left":0}`, policy.Failed},
		{monitor, `{"status":"Canceled"}`, policy.Failed},
		{monitor, `{"id":1}`, policy.Undecided},
		{location, ``, policy.Applied},
		{location, `receipt`, policy.Applied},
		{location, `{"id":9,"tax":{"percentage":19}}`, policy.Applied},
		{location, `<order><id>9</id></order>`, policy.Applied},
		{location, `{"id":9,"address":{"state":"CA"},"properties":{"provisioningState":"Succeeded"}}`, policy.Applied},
		{location, `{"done":true,"response":{}}`, policy.Applied},
		{location, "\ufeff" + `{"data":{"attributes":{"state":"failed"}}}`, policy.Failed},
		{location, `{"jobStatus":"FAILED"}`, policy.Failed},
		{result, `{"id":9,"status":"active"}`, policy.Applied},
	} {
		if got := read(c.at, "/jobs/1", c.body); got != c.want {
			t.Errorf("%+v reads %s as %v, want %v", c.at, c.body, got, c.want)
		}
	}
}

func TestAResourcesStatusIsNotItsJobs(t *testing.T) {
	for _, c := range []struct {
		at         job.Monitor
		path, word string
		want       policy.Finding
	}{
		{result, "/jobs/1", "cancelled", policy.Undecided},
		{result, "/jobs/1", "failed", policy.Undecided},
		{location, "/orders/9", "cancelled", policy.Undecided},
		{location, "/orders/9", "completed", policy.Undecided},
		{result, "/orders/9", "completed", policy.Applied},
		{location, "/orders/9/status", "completed", policy.Undecided},
		{monitor, "/orders/9/status", "cancelled", policy.Undecided},
		{location, "/orders/9/", "failed", policy.Undecided},
		{location, "/v2/orders/9", "rejected", policy.Undecided},
		{location, "/exports/1", "failed", policy.Failed},
		{location, "/operationResults/1", "cancelled", policy.Undecided},
		{location, "/jobs/1", "rejected", policy.Undecided},
		{monitor, "/jobs/1", "cancelled", policy.Failed},
	} {
		if got := read(c.at, c.path, `{"status":"`+c.word+`"}`); got != c.want {
			t.Errorf("%+v reads %q at %s as %v, want %v", c.at, c.word, c.path, got, c.want)
		}
	}
}

func TestAResultThatWasTurnedDownIsNoSuccess(t *testing.T) {
	for _, body := range []string{
		`{"status":"success","data":{"payout":{"status":"declined"}}}`,
		`{"status":"completed","result":{"status":"rejected"}}`,
		`{"status":"Succeeded","result":{"status":"cancelled"}}`,
	} {
		for _, m := range []job.Monitor{monitor, location, result} {
			if got, _ := m.Read(job.Answer{Status: 200, Body: []byte(body), Whole: true, Path: "/jobs/1", WritePath: "/payouts"}); got != policy.Undecided {
				t.Errorf("%+v reads %s as %v", m, body, got)
			}
		}
	}
}

func TestAPageMayBeALoginPage(t *testing.T) {
	for _, m := range []job.Monitor{location, result} {
		if got, _ := m.Read(job.Answer{Status: 200, ContentType: "text/html", Body: []byte("<form>Sign in</form>"), Whole: true, Path: "/jobs/1"}); got != policy.Undecided {
			t.Errorf("%+v reads it as %v", m, got)
		}
	}
}

func TestAResourceThatTheWriteNamesIsNotItsJob(t *testing.T) {
	for write, want := range map[string]policy.Finding{
		"/refunds?payment_id=9":   policy.Undecided,
		"/refunds/payments/9":     policy.Undecided,
		"/v2/payments/9/refunds":  policy.Undecided,
		"/orders/9/pay":           policy.Applied,
		"/v1/payments?quantity=9": policy.Applied,
	} {
		a := job.Answer{Status: 200, Body: []byte(`{"status":"succeeded"}`), Whole: true, Path: "/v1/payments/9"}
		a.WritePath, a.WriteQuery, _ = strings.Cut(write, "?")
		if got, _ := location.Read(a); got != want {
			t.Errorf("after %s: %v, want %v", write, got, want)
		}
	}
}

func TestAStatusPageWithNoIDInItsPathIsAJobs(t *testing.T) {
	for _, monitor := range []string{"/status", "/api/v1/status", "/api/v1/exports/status"} {
		a := job.Answer{Status: 200, Body: []byte(`{"status":"done"}`), Whole: true, Path: monitor, WritePath: "/api/v1/exports"}
		if got, _ := location.Read(a); got != policy.Applied {
			t.Errorf("at %s: %v", monitor, got)
		}
	}
}

func TestAResultWithAnErrorStatusIsNoSuccess(t *testing.T) {
	for body, want := range map[string]policy.Finding{
		`{"title":"Insufficient funds","status":402}`: policy.Undecided,
		`{"data":{"status":"500"}}`:                   policy.Undecided,
		`{"id":9,"status":201}`:                       policy.Applied,
		`{"id":9,"status":"shipped"}`:                 policy.Applied,
	} {
		if got := read(result, "/jobs/1", body); got != want {
			t.Errorf("%s: %v, want %v", body, got, want)
		}
	}
}

func TestAnAnswerThatIsNotReadInTimeDecidesNothing(t *testing.T) {
	for _, status := range []string{"succeeded", "failed"} {
		for allowed := range 3 {
			body, reads := `{"status":"`+status+`","rows":[`+strings.Repeat("1,", 1<<20)+`1]}`, 0
			got, _ := location.Read(job.Answer{Status: 200, Body: []byte(body), Whole: true, Path: "/jobs/1", OutOfTime: func() bool {
				reads++
				return reads > allowed
			}})
			if got != policy.Undecided || reads > 10 {
				t.Errorf("%s: %v after %d reads", status, got, reads)
			}
		}
	}
}
