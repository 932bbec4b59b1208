package adaptive

// judgeOnset acts on the backlog that set the limit, once it has been answered.
// A server on probation has had the benefit of the doubt already. A process that
// needs about one attempt in flight would be too slow to see a pardon go wrong,
// so it leaves the matter to the trial.
func (c *Controller) judgeOnset(now float64) {
	if !c.onset.complete() {
		return
	}
	found, mean := c.onset.finding(c.latency.usual.spread(), c.surging()), c.onset.mean()
	c.onset = onset{}
	switch {
	case found == queue:
		c.trial.proven = true
	case found == noQueue && c.limitedSince >= c.probation.until && c.needed(mean) > 1.5:
		c.pardon(now, mean)
	}
}

// judgeLimit raises the baseline if cutting the limit has not made answers quicker.
func (c *Controller) judgeLimit(now float64, f Flight, r Result, b bounds) {
	if !c.trial.add(now, f, r, b.target, c.latency.older) || !c.trial.unmoved(now, c.floor(), b.late) {
		return
	}
	switch p := c.trial.plateau; {
	case !c.trial.proven:
		c.pardon(now, p.level)
	case c.surging() && p.from < 10 && p.level < 1.5*b.late:
		// A small part of a surge cannot expect its own cuts to show.
	case p.level > b.late: // it is so much slower that we know nothing of its capacity
		c.latency.rebase(p.level)
		c.Release()
	default: // it is overloaded, and also slower than the limit aimed for
		c.latency.rebase(p.level)
		c.limit, c.trial.plateau = max(c.limit, p.from), plateau{}
	}
}

// pardon drops the limit, as the server seems slower, but not because of our load.
func (c *Controller) pardon(now, mean float64) {
	c.probation.until, c.probation.limit = c.latency.pardon(now, mean), c.limit
	c.Release()
}
