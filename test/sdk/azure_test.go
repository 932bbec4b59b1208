package sdk_test

import (
	"net/http"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/saferetry/saferetry/policy"
)

func TestAzureRepeatsARequestUnderItsFirstIDAndTime(t *testing.T) {
	const result = "Repeatability-Result"
	sent := applied("{}").with(result, "accepted")
	for name, c := range map[string]struct {
		script []reply
		want   policy.Outcome
	}{
		"lost, then repeated":   {[]reply{sent.thenLost(), failure(200, "{}").with(result, "accepted")}, policy.Succeeded},
		"lost, then forgotten":  {[]reply{sent.thenLost(), failure(412, "{}").with(result, "rejected")}, policy.Unknown},
		"lost, then a 4xx":      {[]reply{sent.thenLost(), failure(404, "{}").with(result, "accepted")}, policy.Unknown},
		"500, which runs again": {[]reply{failure(500, "{}").afterApplying().with(result, "accepted")}, policy.Unknown},
		"503, rejected":         {[]reply{failure(503, "{}").with(result, "rejected"), sent}, policy.Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			api, rt := newMock(t, c.script...), chain(t, policy.OASIS())

			options := azcore.ClientOptions{Transport: &http.Client{Transport: rt}}
			options.Retry.MaxRetries = -1

			ctx, op := policy.Begin(t.Context(), "")
			req, err := runtime.NewRequest(ctx, http.MethodPost, api.URL+"/emails:send")
			if err != nil || runtime.MarshalAsJSON(req, "Hello") != nil {
				t.Fatal(err)
			}
			_, err = runtime.NewPipeline("mail", "v1.0.0", runtime.PipelineOptions{}, &options).Do(req)
			wantOutcome(t, op.Report(err), c.want)
			api.want(t, len(c.script), 1)

			firstSent := api.ledger()[0].header.Get("Repeatability-First-Sent")
			for _, a := range api.ledger() {
				if _, err := http.ParseTime(firstSent); err != nil || a.header.Get("Repeatability-First-Sent") != firstSent || a.header.Get("Repeatability-Request-ID") != op.Key() {
					t.Errorf("sent %v", a.header)
				}
			}
		})
	}
}
