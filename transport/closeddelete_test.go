package transport_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
)

// The DELETE is lost, the inbox closes its key, and a gateway drops the marker from the 410.
func TestAClosedKeysGoneDoesNotProveADelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Inbox())
		p.Key.Methods = policy.Methods(http.MethodDelete)
		rt := over(answering(reply(504), reply(410)), p)
		callThrough(rt, request(t.Context(), http.MethodDelete, apiURL, "")).want(t, policy.Unknown, 2)
	})
}
