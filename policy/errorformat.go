package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/internal/field"
)

// ErrorFormat names a way of reporting errors that the status alone does not show.
// The chain then reads up to 64 KiB of an answer's body before it returns, and the
// caller still reads all of it.
//
// Besides the constants, the presets use "adyen", "aws", "github", "oasis",
// "openai" and "slack".
type ErrorFormat string

const (
	// GraphQLErrors reads the errors of a GraphQL response. A throttled request is
	// Transient and an invalid one Permanent. Any other error leaves a write Unknown.
	GraphQLErrors ErrorFormat = "graphql"
	// JSONRPCErrors reads the error of a JSON-RPC response. A bad request, method
	// or parameter is Permanent. Any other error leaves a write Unknown.
	JSONRPCErrors ErrorFormat = "jsonrpc"
	// GoCardlessErrors takes the conflict that answers a used key as a success.
	GoCardlessErrors ErrorFormat = "gocardless"
)

var errorFormats = []string{"adyen", "aws", "github", "gocardless", "graphql", "jsonrpc", "oasis", "openai", "slack"}

func (f ErrorFormat) check() error {
	if f == "" || slices.Contains(errorFormats, string(f)) {
		return nil
	}
	return &field.Error{Name: "answers.errors", Value: fmt.Sprintf("%.40q", string(f)), Want: "one of " + strings.Join(errorFormats, ", ")}
}
