package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

func wantAfterPolls(t *testing.T, outcomes map[string]policy.Outcome) {
	t.Helper()
	for body, want := range outcomes {
		namedBubble(t, body, func(t *testing.T) {
			rt := over(&jobServer{answers: []jobAnswer{atLocation, {200, body, nil}}}, following(policy.Keyed()))
			callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "x")).want(t, want, 1)
		})
	}
}

func TestAJobInAListIsNoSuccessWhileItMayRun(t *testing.T) {
	wantAfterPolls(t, map[string]policy.Outcome{
		`{"data":[{"id":1,"progress":40}]}`:                    policy.Unknown,
		`{"data":[{"id":1,"completed_at":null}]}`:              policy.Unknown,
		`{"data":[{"id":1,"finished":false}]}`:                 policy.Unknown,
		`{"data":[{"id":1,"will_retry":true}]}`:                policy.Unknown,
		`{"data":[{"id":1,"retry_at":"2026-01-01"}]}`:          policy.Unknown,
		`{"data":[{"id":1,"result":"failed"}]}`:                policy.Unknown,
		`{"data":[{"id":1,"phase":"Build"}]}`:                  policy.Unknown,
		`{"data":[{"id":1,"status":{"code":3}}]}`:              policy.Unknown,
		`{"data":[{"id":1,"attributes":{"progress":40}}]}`:     policy.Unknown,
		`{"status":"success","data":[{"id":1,"progress":40}]}`: policy.Unknown,

		`{"id":1,"done":true,"data":[{"row":3,"status":"failed"}]}`:   policy.Unknown,
		`{"data":[{"id":1,"status":{"state":"DONE"}}]}`:               policy.Succeeded,
		`{"data":[{"id":1,"name":"Ann"}]}`:                            policy.Succeeded,
		`{"data":[{"id":1,"status":"completed","progress":100}]}`:     policy.Succeeded,
		`{"status":"completed","data":[{"row":1,"progress":40}]}`:     policy.Succeeded,
		`{"status":"completed","data":[{"row":1,"status":"active"}]}`: policy.Succeeded,
		`{"status":"failed","data":[{"row":1,"status":3}]}`:           policy.Permanent,
	})
}

func TestANumberForAnInnerStatusIsNotUnderstood(t *testing.T) {
	wantAfterPolls(t, map[string]policy.Outcome{
		`{"status":"success","result":{"id":1,"status":2}}`: policy.Unknown,
		`{"success":true,"result":{"id":1,"status":0}}`:     policy.Unknown,
		`{"payout":{"id":1,"state":"-1"}}`:                  policy.Unknown,
		`[{"id":1,"status":10}]`:                            policy.Unknown,

		`{"status":"completed","result":{"status":2}}`: policy.Succeeded,
		`{"id":1,"address":{"state":"CA"}}`:            policy.Succeeded,
		`{"id":1,"address":{"state":""}}`:              policy.Succeeded,
		`{"id":1,"check":{"status":"ok"}}`:             policy.Succeeded,
	})
}
