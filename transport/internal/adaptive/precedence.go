package adaptive

const lately = 2.0 // counts are halved, and a priority is forgotten, after this long

// precedence says who may go above the limit. A call may only if others would
// pay for it: calls of a lower priority, or of a busier tenant.
type precedence struct {
	seenUntil     [3]float64 // for each priority, the lowest first
	asked, served *tally
	halvedAt      float64
}

// rank notes a request, and returns how many steps above the limit it may go.
func (p *precedence) rank(now float64, r Request) (steps int) {
	own := r.Priority + 1
	p.seenUntil[own] = now + lately
	for _, until := range p.seenUntil[:own] {
		if now < until {
			steps += 2 // a priority counts for more than a tenant's share
		}
	}
	if p.asked == nil {
		p.asked, p.served = new(tally), new(tally)
	}
	if now-p.halvedAt > lately {
		p.asked.halve()
		p.served.halve()
		p.halvedAt = now
	}
	if p.asked.add(r.Tenant) < 0.6*p.asked.most && p.fair(r.Tenant) {
		steps++
	}
	return steps
}

// fair reports whether a tenant has been served less than the one that asks most.
func (p *precedence) fair(tenant uint64) bool {
	return p.served.of(tenant) <= p.served.of(p.asked.busiest)+2
}

func (p *precedence) admitted(r Request) { p.served.add(r.Tenant) }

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
