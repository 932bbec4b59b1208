package adaptive

const halfLife = 2.0 // of the counts

// precedence says who may go above the limit. A call may only if others would
// pay for it: enough calls of a lower priority, or those of a busier tenant.
type precedence struct {
	// These are by priority, the lowest first.
	calls      [3]float64
	yieldUntil [3]float64

	asked, served *tally
	halvedAt      float64
}

// steps notes a request, and returns how far above the limit it may go.
func (p *precedence) steps(now float64, r Request) (steps int) {
	if p.asked == nil {
		p.asked, p.served = new(tally), new(tally)
	}
	if now-p.halvedAt > halfLife {
		p.asked.halve()
		p.served.halve()
		p.calls, p.halvedAt = [3]float64{p.calls[0] / 2, p.calls[1] / 2, p.calls[2] / 2}, now
	}
	own := r.Priority + 1
	p.calls[own]++
	for _, lower := range p.calls[:own] {
		if lower > p.calls[own]/4 {
			steps += 2 // a priority counts for more than a tenant's share
		}
	}
	// A quiet tenant borrows until it is served as often as the busiest.
	if quiet := p.asked.add(r.Tenant) < 0.6*p.asked.most; quiet && p.served.of(r.Tenant) <= p.served.of(p.asked.busiest)+2 {
		steps++
	}
	return steps
}

func (p *precedence) admitted(r Request) { p.served.add(r.Tenant) }

func (p *precedence) refused(now float64, r Request) {
	for lower := range r.Priority + 1 {
		p.yieldUntil[lower] = now + yieldFor
	}
}

// mustYield reports whether a call of a higher priority has just been refused.
func (p *precedence) mustYield(now float64, r Request) bool { return now < p.yieldUntil[r.Priority+1] }

// tally counts by tenant in fixed memory. Each tenant has a cell in each row,
// which it may share with others, and its count is the least of them.
type tally struct {
	rows    [3][64]float32
	most    float64
	busiest uint64
}

func (t *tally) cell(row int, tenant uint64) *float32 { return &t.rows[row][tenant>>(8+8*row)%64] }

func (t *tally) of(tenant uint64) float64 {
	return float64(min(*t.cell(0, tenant), *t.cell(1, tenant), *t.cell(2, tenant)))
}

func (t *tally) add(tenant uint64) float64 {
	for row := range t.rows {
		*t.cell(row, tenant)++
	}
	count := t.of(tenant)
	if count > t.most {
		t.most, t.busiest = count, tenant
	}
	return count
}

func (t *tally) halve() {
	for row := range t.rows {
		for i := range t.rows[row] {
			t.rows[row][i] /= 2
		}
	}
	t.most /= 2
}
