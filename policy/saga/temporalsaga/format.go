package temporalsaga

import (
	"encoding/json"
	"errors"
	"fmt"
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
	panicError    = "SagaPanic" // its detail, if it has one, is the run's last ticket
)

// record is a workflow's input and result, and its answer to a query.
type record struct {
	Version  int        `json:"version"`
	State    saga.State `json:"state"`
	Receipts []receipt  `json:"receipts,omitzero"` // the latest, oldest first

	// Refused is when workers began to refuse the next move, if they have.
	Refused time.Time `json:"refused,omitzero"`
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

// These fields of a state's stored format travel by themselves.
const (
	dataField   = "data" // with any fields that this program's type lacks
	ticketField = "ticket"
)

func fieldOf(state saga.State, name string) (json.RawMessage, error) {
	fields, err := fieldsOf(state)
	return fields[name], err
}

func withField(state saga.State, name string, value json.RawMessage) (saga.State, error) {
	fields, err := fieldsOf(state)
	if err != nil {
		return state, err
	}
	fields[name] = value
	text, err := json.Marshal(fields)
	if err == nil {
		err = state.UnmarshalJSON(text)
	}
	return state, err
}

func fieldsOf(state saga.State) (fields map[string]json.RawMessage, err error) {
	text, err := state.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(text, &fields)
	}
	return fields, err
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
