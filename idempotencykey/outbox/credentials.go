package outbox

import (
	"slices"
	"strings"
)

// credentialEndings end the usual names of the headers that hold a secret, in a request
// or a response. "Token" alone would also take in a page's cursor and AWS's key.
var credentialEndings = []string{
	"authorization", "authentication-info", "cookie", "cookie2", "secret", "password",
	"api-key", "apikey", "auth-key", "secret-key", "subscription-key",
	"access-token", "api-token", "auth-token", "csrf-token", "xsrf-token", "private-token",
	"refresh-token", "security-token", "session-token", "subject-token", "vault-token",
}

// holdsCredentials reports whether a header must not be stored.
func holdsCredentials(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	return slices.ContainsFunc(credentialEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}
