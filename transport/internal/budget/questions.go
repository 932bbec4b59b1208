package budget

import (
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/policy"
)

// perAnswer is the credit that an answered question earns, so credit lasts while
// more than a third of the questions are answered.
const perAnswer = 2

// Questions lets lookups and closes go on when retries have emptied the budget of
// a host that still answers. Without it, the calls that most need to ask could not.
//
// Its credit is as large as the budget, and only failed questions use it up. They
// cost a token as well, so failing questions never get both. The zero value is full.
type Questions struct {
	silence atomic.Int32 // the requests that have failed since the last answer

	mu       sync.Mutex
	spent    float64
	inFlight int
}

// Saw notes whether the host answered a request of any kind.
func (q *Questions) Saw(rule *policy.Budget, answered bool) {
	switch silence := q.silence.Load(); {
	case answered && silence > 0:
		q.silence.Store(0)
	case !answered && int(silence) < rule.Tokens:
		q.silence.Add(1)
	}
}

// Begin admits a question, which [Questions.End] must then end. One without a token
// needs credit, and gets none in an outage. If it is refused, busy says that other
// questions are in flight, whose answers would make room.
func (q *Questions) Begin(rule *policy.Budget, hasToken bool) (ok, busy bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	credit := float64(rule.Tokens-q.inFlight) - q.spent
	if !hasToken && (!Covers(credit) || int(q.silence.Load()) >= rule.Tokens) {
		return false, q.inFlight > 0
	}
	q.inFlight++
	return true, false
}

// End ends a question. One that was not sent has neither failed nor been answered.
func (q *Questions) End(rule *policy.Budget, sent, answered bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
	switch {
	case sent && answered:
		q.spent = max(q.spent-perAnswer, 0)
	case sent:
		q.spent = min(q.spent+1, float64(rule.Tokens))
	}
}
