package saga

import "time"

// Counts is a driver's tally of the unfinished sagas of one name.
type Counts struct {
	Saga   string
	Active int // running or compensating
	Halted int

	// Overdue is the longest time for which an active saga has been due with no
	// process running it. It is 0 on Temporal, which measures its own queues.
	Overdue time.Duration
}
