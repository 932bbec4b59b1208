package temporalsaga

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.temporal.io/api/serviceerror"
)

// maxNameBytes is what Temporal's SQL stores hold of a workflow's id or type.
const maxNameBytes = 255

// workflowType is also the prefix of the saga's other names. Escaping keeps it
// apart from an id and safe to quote in a query, and keeps a workflow's id to the
// ASCII that the SDK can send in a header.
type workflowType string

// typesOf returns the type that a saga's new workflows get, and then the longer
// one that the first release gave them, if that differs.
func typesOf(name string) []workflowType {
	return slices.Compact([]workflowType{workflowType(shorten(fullType(name))), workflowType(fullType(name))})
}

func fullType(name string) string { return "saga/" + url.PathEscape(name) }

func (w workflowType) advance() string { return string(w) + "/advance" }
func (w workflowType) resolve() string { return string(w) + "/resolve" }

// shorten replaces the end of a long name with a hash of the whole. No escaped name
// has a '#', so the result is never another saga's name.
func shorten(name string) string {
	if len(name) <= maxNameBytes {
		return name
	}
	hash := fmt.Sprintf("#%x", sha256.Sum256([]byte(name)))
	return name[:maxNameBytes-len(hash)] + hash
}

// address names one saga.
type address struct {
	id       string // the saga's
	workflow string // its workflow's
}

// locate finds a saga's workflow id. The first release never shortened one, and some
// servers accepted the long ids, so a workflow that has one keeps it.
func (r *Runner[T]) locate(ctx context.Context, id string) (address, error) {
	full := fullType(r.saga.Name()) + "/" + url.PathEscape(id)
	at := address{id: id, workflow: full}
	if len(full) <= maxNameBytes {
		return at, nil
	}
	_, err := r.describe(ctx, at)
	if _, tooLong := errors.AsType[*serviceerror.InvalidArgument](err); tooLong || errors.Is(err, ErrNotFound) {
		return address{id: id, workflow: shorten(full)}, nil
	}
	return at, err
}

// addressOf is the inverse of locate. A workflow id that was shortened has lost the
// saga's id, so it stands for that id in an error.
func (r *Runner[T]) addressOf(workflow string) address {
	id, err := url.PathUnescape(strings.TrimPrefix(workflow, fullType(r.saga.Name())+"/"))
	if err != nil || strings.Contains(workflow, "#") {
		id = workflow
	}
	return address{id: id, workflow: workflow}
}
