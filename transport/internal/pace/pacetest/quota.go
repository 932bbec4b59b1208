// Package pacetest holds the ways in which honest servers count a quota, for
// the tests of the pacer and of the chain around it.
package pacetest

import "time"

// A Verdict is a quota's answer to one request.
type Verdict struct {
	Allowed   bool
	Remaining int
	Reset     time.Duration // until a request is allowed again, if none remains
}

// WholeSeconds returns Reset rounded up, as Retry-After has to give it.
func (v Verdict) WholeSeconds() int { return int((v.Reset + time.Second - 1) / time.Second) }

// A Quota judges a request that arrives at the given time since the server
// started. It is not safe for concurrent use.
type Quota func(at time.Duration) Verdict

// FixedWindow allows limit requests in each window. The first window is part
// spent, because a client does not arrive on the stroke.
func FixedWindow(limit int, window time.Duration) Quota {
	var ends time.Duration
	var used int
	return func(at time.Duration) Verdict {
		at += window * 3 / 10
		if at >= ends {
			ends, used = at.Truncate(window)+window, 0
		}
		used++
		return Verdict{Allowed: used <= limit, Remaining: max(limit-used, 0), Reset: ends - at}
	}
}

// SlidingWindow allows limit requests in any stretch of the window's length.
func SlidingWindow(limit int, window time.Duration) Quota {
	var log []time.Duration
	return func(at time.Duration) Verdict {
		for len(log) > 0 && log[0]+window <= at {
			log = log[1:]
		}
		allowed := len(log) < limit
		if allowed {
			log = append(log, at)
		}
		return Verdict{Allowed: allowed, Remaining: limit - len(log), Reset: log[0] + window - at}
	}
}

// TokenBucket allows perSecond requests a second, and burst of them at once.
func TokenBucket(perSecond, burst int) Quota {
	gap := time.Second / time.Duration(perSecond)
	depth := gap * time.Duration(burst)
	var full time.Duration // when the bucket will be
	return func(at time.Duration) Verdict {
		full = max(full, at)
		allowed := full+gap-at <= depth
		if allowed {
			full += gap
		}
		return Verdict{Allowed: allowed, Remaining: int((depth - (full - at)) / gap), Reset: max(full+gap-at-depth, 0)}
	}
}
