package adaptive

import "math"

const (
	enoughSamples = 5
	copyEvery     = 3.0  // so the older copy of the baseline is 3 to 6 seconds old
	memory        = 30.0 // the baseline follows the answers of about this long
)

// latency knows how long answers take in good health, and how long they take now.
type latency struct {
	timeout, timeoutAt float64 // the longest that callers have lately been willing to wait

	usual      baseline
	old, older baseline // copies, as a baseline that keeps learning chases a growing queue
	copiedAt   float64

	recent, answeredAt float64
}

// baseline holds moving averages of healthy answers.
type baseline struct {
	samples      float64
	mean, square float64 // of the time taken
	window       float64 // the attempts in flight
	widest       float64 // the most in flight, since the copy before
	gap          float64 // the time between answers
}

func (b baseline) deviation() float64 { return math.Sqrt(max(b.square-b.mean*b.mean, 0)) }

// high returns the top of healthy latency.
func (b baseline) high() float64 { return b.mean + 2.5*b.deviation() }

// spread returns the deviation as a share of the mean.
func (b baseline) spread() float64 { return b.deviation() / max(b.mean, 1e-6) }

// bounds are the times by which an answer is judged.
type bounds struct {
	high    float64 // the top of healthy latency
	target  float64 // the mean that a limit steers for, which keeps the server busy
	late    float64 // under a limit, an answer that takes this long is of no use as a sign of health
	suspect float64 // without a limit, a backlog this old is evidence of overload
}

func (l *latency) bounds() bounds {
	if l.usual.samples < enoughSamples {
		return bounds{high: l.timeout / 3, target: l.timeout / 3, late: 0.95 * l.timeout, suspect: 0.95 * l.timeout}
	}
	before := l.older.high()
	b := bounds{high: min(l.usual.high(), 0.8*l.timeout)}
	b.late = min((b.high+l.timeout)/2, max(8*before, 0.5))
	b.target = l.usual.mean + max(b.late-b.high, 0)/2
	b.suspect = min(b.late, max(4*before, 0.25))
	b.suspect = max(b.suspect, min(l.old.high(), (b.high+l.timeout)/2)) // which matters on probation
	return b
}

func (l *latency) alarm(b bounds, limited bool) float64 {
	if limited {
		return b.late
	}
	return b.suspect
}

// overloaded judges a backlog of some age. Callers that wait for each answer
// bound the queue themselves, so short of a timeout it must also have grown.
func (l *latency) overloaded(now float64, b bounds, age float64, inFlight int) bool {
	usual := 1.5 * l.older.window
	if l.older.window >= 3 { // with fewer, the widest is only chance
		usual = max(usual, l.older.widest)
	}
	nearTimeout := min(age, max(l.recent, now-l.answeredAt)) > 0.8*l.timeout
	return age > b.suspect && (float64(inFlight) >= usual || nearTimeout)
}

// noteTimeout keeps the longest of the recent timeouts, so that one impatient
// caller does not make a healthy server look slow.
func (l *latency) noteTimeout(now, timeout float64) {
	if timeout >= 0.9*l.timeout || now-l.timeoutAt > copyEvery {
		l.timeout, l.timeoutAt = timeout, now
	}
}

// learn takes in an answer. Under a limit the baseline stands still, unless
// answers have become much quicker than it.
func (l *latency) learn(now, took, window float64, limited bool) {
	u, since := &l.usual, now-l.answeredAt
	u.samples++
	l.answeredAt = now
	l.recent += (took - l.recent) * max(1/u.samples, min(0.4, since/0.2))
	if !limited || u.samples <= enoughSamples || l.recent < u.mean/2 {
		weight := max(1/u.samples, min(0.05, since/memory))
		u.mean += (took - u.mean) * weight
		u.square += (took*took - u.square) * weight
		u.widest = max(u.widest, window)
		u.gap += (since - u.gap) * max(1/u.samples, 0.02)
		u.window += (window - u.window) * weight
	}
	switch {
	case u.samples == enoughSamples:
		l.older = *u
		l.older.window, l.older.widest = 1, 1 // a process may start with more in flight than is healthy
		l.old, l.copiedAt = l.older, now
	case !limited && u.samples > enoughSamples && now-l.copiedAt > copyEvery:
		l.older, l.old, l.copiedAt = l.old, *u, now
		u.widest = window
	}
}

// rewind forgets what the baseline has learnt since the trouble may have begun.
func (l *latency) rewind() {
	if l.older.samples >= enoughSamples {
		l.usual, l.old = l.older, l.older
	}
}

// rebase takes a slower mean for healthy.
func (l *latency) rebase(mean float64) {
	u := &l.usual
	if u.mean > 0 {
		u.square *= (mean / u.mean) * (mean / u.mean)
	}
	u.mean = mean
	l.older, l.old = *u, *u
}

// pardon takes a slower mean for healthy, on probation until the time that it
// returns. Till then the older copy stays as it was. So a backlog is suspect as
// soon as it is slower still, and a rewind undoes the pardon.
func (l *latency) pardon(now, mean float64) (until float64) {
	older := l.older
	l.rebase(mean)
	l.older, l.copiedAt = older, now+3*mean
	return l.copiedAt + copyEvery
}
