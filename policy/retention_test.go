package policy_test

import (
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
)

func TestARetentionWithoutItsUnitIsRefused(t *testing.T) {
	for retention, valid := range map[time.Duration]bool{0: true, time.Millisecond: true, policy.Forever: true, 3600: false, time.Millisecond - 1: false, -1: false} {
		if err := (policy.Policy{Key: policy.Key{Retention: retention}}).Validate(); (err == nil) != valid {
			t.Errorf("a retention of %v: got %v", retention, err)
		}
	}
}
