package transporttest

import (
	"cmp"
	"fmt"
	"net/http"
	"sync"
)

// An Arrival is the ledger's entry for one request that reached a [Server] whole.
type Arrival struct {
	Method string
	Path   string // with the query, if there is one
	Proto  string // "HTTP/1.1" or "HTTP/2.0"
	Header http.Header
	Key    string // without its quotes; empty if there was none
	Body   string

	Fault    Fault // what the plan dealt it
	Applied  bool  // this arrival took effect; never true of a read or a replay
	Replayed bool  // its key's stored answer was used
	Status   int   // the status it was answered with; 0 if there is no answer, or none yet
}

// String describes the arrival in one line, for a failing test to print.
func (a Arrival) String() string {
	result := "not applied"
	if a.Applied {
		result = "applied"
	} else if a.Replayed {
		result = "replayed"
	}
	answer := "no answer"
	if a.Status != 0 {
		answer = fmt.Sprint("answered ", a.Status)
	}
	return fmt.Sprintf("%s %s (key %s): %v: %s, %s", a.Method, a.Path, cmp.Or(a.Key, "none"), a.Fault, result, answer)
}

// A ledger is a server's whole state. One lock covers the effect, its key and
// its entry, so they change together, and before the client can hear of it.
type ledger struct {
	mu       sync.Mutex
	dealer   *dealer
	arrivals []*Arrival
	keys     map[string]*record
	applied  int
}

// A record is what the server remembers about a key.
type record struct {
	request fingerprint
	id      int // of the write that it made; 0 while that is in progress
}

// arrive enters a and deals it a fault.
func (l *ledger) arrive(a *Arrival, request fingerprint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.Fault = l.dealer.deal(request)
	l.arrivals = append(l.arrivals, a)
}

// claim takes a's key and returns the record to pass to apply. If the key is
// already taken, it returns nil and the answer.
func (l *ledger) claim(a *Arrival, request fingerprint) (*record, reply) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.keys[a.Key]
	switch {
	case known == nil:
		l.keys[a.Key] = &record{request: request}
		return l.keys[a.Key], reply{}
	case known.request != request:
		return nil, problem(http.StatusUnprocessableEntity, "the key was used for a different request")
	case known.id == 0:
		return nil, problem(http.StatusConflict, "a request with this key is in progress")
	}
	a.Replayed = true
	stored := receipt(a.Method, known.id)
	stored.header.Set(replayedHeader, "true")
	return nil, stored
}

func (l *ledger) apply(a *Arrival, claimed *record) reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applied++
	a.Applied = true
	claimed.id = l.applied
	return receipt(a.Method, claimed.id)
}

func (l *ledger) answer(a *Arrival, status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.Status = status
}
