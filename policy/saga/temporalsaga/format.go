package temporalsaga

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

// The names and payloads in this file are in the histories of running sagas, so
// they can never change. The state within them has a version of its own.
const (
	version       = 1
	resolveSignal = "resolve"
	recordQuery   = "record"
	haltedMemo    = "halted" // there only while the saga is
	notRunError   = "SagaNotRun"
)

// workflowType is also the prefix of the saga's other names. Escaping keeps it
// apart from an id and safe to quote in a query, and keeps a workflow's id to the
// ASCII that the SDK can send in a header.
type workflowType string

func typeOf(name string) workflowType { return workflowType("saga/" + url.PathEscape(name)) }

func (w workflowType) id(id string) string { return string(w) + "/" + url.PathEscape(id) }
func (w workflowType) advance() string     { return string(w) + "/advance" }
func (w workflowType) resolve() string     { return string(w) + "/resolve" }

// sagaID is the inverse of id.
func (w workflowType) sagaID(workflowID string) string {
	escaped := strings.TrimPrefix(workflowID, w.id(""))
	if id, err := url.PathUnescape(escaped); err == nil {
		return id
	}
	return escaped
}

// record is a workflow's input and result, and its answer to a query.
type record struct {
	Version  int        `json:"version"`
	State    saga.State `json:"state"`
	Receipts []receipt  `json:"receipts,omitzero"` // the latest, oldest first
}

// readRecord's error matches saga.ErrNewer if a later release wrote the record.
func readRecord(text json.RawMessage) (rec record, err error) {
	var head struct {
		Version int
		State   *json.RawMessage
	}
	if json.Unmarshal(text, &head) == nil && head.Version > version {
		return rec, fmt.Errorf("%w: the workflow's record is version %d; upgrade saferetry", saga.ErrNewer, head.Version)
	}
	if err := json.Unmarshal(text, &rec); err != nil {
		return rec, err
	}
	if rec.Version != version {
		return rec, fmt.Errorf("the workflow's record is version %d, want %d", rec.Version, version)
	}
	if head.State == nil {
		return rec, errors.New("the workflow's record has no state")
	}
	return rec, nil
}

// signal is a resolution, and a token by which its sender finds the receipt.
type signal[T any] struct {
	saga.Resolution[T]
	Token string `json:"token,omitzero"`
}

// receipt says what became of a signal, since its sender gets no reply.
type receipt struct {
	Token   string `json:"token,omitzero"`
	Refusal string `json:"refusal,omitzero"` // "" if the resolution was taken
	Stale   bool   `json:"stale,omitzero"`
}

type resolveInput struct {
	State  saga.State      `json:"state"`
	Signal json.RawMessage `json:"signal"`
	Now    time.Time       `json:"now"`
}

type resolveResult struct {
	State   saga.State `json:"state"`
	Receipt receipt    `json:"receipt"`
}
