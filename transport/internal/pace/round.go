package pace

import "time"

// mostMarks bounds the memory of a round, however long it lasts.
const mostMarks = 256

// A round is what was sent between one push back and the next.
type round struct {
	sent, refused, waited int

	marks  []time.Time // when every stride'th attempt was sent; none if the round was not paced
	stride int
	end    time.Time // when the last was
}

func (r *round) record(now time.Time, waited bool) {
	r.stride = max(r.stride, 1)
	if len(r.marks) == mostMarks {
		for i := range mostMarks / 2 {
			r.marks[i] = r.marks[2*i]
		}
		r.marks, r.stride = r.marks[:mostMarks/2], 2*r.stride
	}
	if r.sent%r.stride == 0 {
		r.marks = append(r.marks, now)
	}
	r.sent++
	r.end = now
	if waited {
		r.waited++
	}
}

func (r *round) accepted() float64 { return float64(max(r.sent-r.refused, 0)) }

// refill returns the rate of the token bucket of the given size that this
// round would just have emptied: the steepest stretch up to its end, less the
// tokens that the bucket held when the stretch began.
func (r *round) refill(size float64) float64 {
	var steepest float64
	for i, mark := range r.marks {
		if span := r.end.Sub(mark).Seconds(); span > 0 {
			steepest = max(steepest, (r.accepted()-float64(i*r.stride)-size)/span)
		}
	}
	return steepest
}

// history is what the rounds before this one have taught.
type history struct {
	burst     float64 // the fewest that a round had accepted, which bounds the server's burst
	burstTook float64 // seconds in which a bucket would have added to that burst
	speed     speed   // the speed chosen after the latest
}

// shortHold is the longest hold that is cheap enough to meet often.
const shortHold = 250 * time.Millisecond

// learn chooses the speed to follow a round that ended in a hold. A round that
// cannot support an estimate of the limit is followed by a search for it.
func (h history) learn(r *round, hold time.Duration) history {
	accepted := r.accepted()
	switch {
	case len(r.marks) == 0:
		return history{burst: accepted, speed: search(accepted / hold.Seconds())}
	case hold < shortHold:
		h.speed = h.ease(r)
		return h
	case accepted == 0 || h.burst == 0 || accepted < 0.8*h.burst:
		return history{accepted, r.end.Sub(r.marks[0]).Seconds(), search(accepted / hold.Seconds())}
	}
	h.burst = min(h.burst, accepted)
	if limit := h.estimate(r, hold); r.waited > r.sent/4 {
		h.speed = settle(margin*limit, hold)
	} else {
		h.speed = search(limit) // traffic that seldom waited measures its own rate, not the server's
	}
	return h
}

// estimate returns the server's limit. Nothing says how the server counts, so
// it is the best of three lower bounds, each tight for one way of counting.
func (h history) estimate(r *round, hold time.Duration) float64 {
	tooFast := h.speed.rate(r.end)
	// A token bucket, whose size and rate each depend on the other.
	var limit float64
	for range 4 {
		limit = r.refill(max(h.burst-limit*h.burstTook, h.burst/2))
	}
	if span := r.end.Add(hold).Sub(h.speed.from).Seconds(); span > 0 {
		limit = max(limit, r.accepted()/span) // a server that loses no quota during a hold
	}
	// A window as long as the hold, unless the server pushed back well short of it.
	if window := h.burst / hold.Seconds(); window < 1.1*tooFast {
		limit = max(limit, window)
	}
	return min(limit, tooFast)
}

// ease follows a server that names exact, short holds. Its rounds are too brief
// to measure, so the rate comes down a step at a time until refusals stop.
func (h history) ease(r *round) speed {
	rate := h.speed.rate(r.end)
	if r.refused > 0 {
		rate *= easing
	}
	return settle(rate, 0)
}
