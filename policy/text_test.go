package policy_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/policy"
)

func TestAPolicyComesBackEqualFromJSONAndYAML(t *testing.T) {
	policies := []policy.Policy{{}, policy.Stripe(), policy.IETF(), policy.Adyen(), policy.GitHub(), policy.OpenAI().WithDefaults()}
	for _, backoff := range []policy.Backoff{policy.Fixed(0), policy.Fixed(-1), policy.Exponential(time.Microsecond, policy.Forever)} {
		policies = append(policies, policy.Policy{Retry: policy.Retries{Backoff: backoff}})
	}
	for _, want := range policies {
		var fromJSON, fromYAML policy.Policy
		data, err := json.Marshal(want)
		if err != nil || json.Unmarshal(data, &fromJSON) != nil || fromJSON != want {
			t.Errorf("%s came back as %+v: %v", data, fromJSON, err)
		}
		data, err = yaml.Marshal(want)
		if err != nil || yaml.Unmarshal(data, &fromYAML) != nil || fromYAML != want {
			t.Errorf("%s came back as %+v: %v", data, fromYAML, err)
		}
	}
}

func TestStoredJSONStillOpens(t *testing.T) {
	withText := policy.Policy{Keyed: true}
	withText.Key.Methods, withText.Answers.Doubtful = policy.Methods("POST", "PATCH"), policy.Statuses(409, 424)
	withText.Retry.Backoff = policy.Exponential(50*time.Millisecond, 5*time.Second)
	for name, want := range map[string]policy.Policy{"policy-empty-objects.json": policy.Keyed(), "policy-text.json": withText} {
		var got policy.Policy
		data, err := os.ReadFile("testdata/" + name)
		if err != nil || json.Unmarshal(data, &got) != nil || got != want {
			t.Errorf("%s: got %+v: %v", name, got, err)
		}
	}
}

func TestABadValueNeverTurnsIntoAGoodOne(t *testing.T) {
	for _, bad := range []policy.Policy{{Answers: policy.Answers{Final: policy.Statuses(200)}}, {Key: policy.Key{Methods: policy.Methods("A B")}}} {
		if data, err := json.Marshal(bad); err == nil {
			t.Errorf("wrote %s", data)
		}
	}
	for data, want := range map[string]string{
		`{"Answers": {"Final": "[200]"}}`:      "want statuses from 400 to 599",
		`{"Answers": {"Final": "[4xx]"}}`:      `a status is "4xx"`,
		`{"Key": {"Methods": "[a/b]"}}`:        "want methods such as POST",
		`{"Retry": {"Backoff": "fixed soon"}}`: `a backoff is "fixed soon"`,
		`{"Retry": {"Backoff": {"base": 1}}}`:  "cannot unmarshal object",
	} {
		if err := json.Unmarshal([]byte(data), new(policy.Policy)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", data, err)
		}
	}
}
