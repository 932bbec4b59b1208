package inbox

import (
	"container/heap"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/saferetry/saferetry/internal/inboxstore"
)

const (
	defaultMemoryLimit = 256 << 20

	// recordBytes is what a record takes beside its answer: the entry, and its
	// places in the map and the queue.
	recordBytes = 256

	// sweepStep is how many expired records a claim removes, unless it needs room.
	// They go faster than they come, and no request pays for a whole day's.
	sweepStep = 16
)

// MemoryOption changes a default of [NewMemoryStore].
type MemoryOption func(*memorySettings)

type memorySettings struct{ limit int64 }

// WithMemoryLimit sets the size at which a memory store is full; the default is
// 256 MiB. A record counts as 256 bytes and its stored response. Work that is
// already running may take the store past the limit. It panics unless n is positive.
func WithMemoryLimit(n int64) MemoryOption {
	if n < 1 {
		panic(fmt.Sprintf("inbox: the memory limit is %d bytes, want at least 1", n))
	}
	return func(s *memorySettings) { s.limit = n }
}

// NewMemoryStore returns a store for tests and single processes, whose records
// end with the process. It shares no transaction with the work.
//
// It never evicts a live record: when it is full, new keys are refused until old
// ones expire. Expired records are swept as requests arrive, so there is nothing
// to start or close.
func NewMemoryStore(options ...MemoryOption) Store {
	m := &memory{memorySettings: memorySettings{limit: defaultMemoryLimit}, entries: map[inboxstore.Digest]*entry{}}
	for _, option := range options {
		if option != nil {
			option(&m.memorySettings)
		}
	}
	return inboxstore.NewSeal(m)
}

type memory struct {
	memorySettings

	mu      sync.Mutex
	entries map[inboxstore.Digest]*entry
	queue   expiryQueue
	used    int64
}

// entry is one claim's record. A new owner gets a new entry, so the pointer is
// the owner's token.
type entry struct {
	id         inboxstore.Digest
	record     inboxstore.Record
	leaseUntil time.Time
	expires    time.Time
	position   int // in the queue
}

func (e *entry) recordAt(now time.Time) inboxstore.Record {
	if e == nil || !now.Before(e.expires) {
		return inboxstore.Record{}
	}
	record := e.record
	if record.State == inboxstore.Claimed && !now.Before(e.leaseUntil) {
		record.State = inboxstore.Abandoned
	}
	return record
}

func (m *memory) Transactional() bool { return false }

func (m *memory) Claim(_ context.Context, terms inboxstore.Terms) (inboxstore.Claim, inboxstore.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.sweep(now)

	old := m.entries[terms.ID]
	found := old.recordAt(now)
	switch {
	case terms.TakeOver && found.State == inboxstore.Absent:
		// It was released a moment ago. The caller's retry will find the key free.
		return nil, inboxstore.Record{State: inboxstore.Claimed, Fingerprint: terms.Fingerprint}, nil
	case terms.TakeOver && found.State == inboxstore.Abandoned && found.Fingerprint == terms.Fingerprint:
	case found.State != inboxstore.Absent:
		return nil, found, nil
	case m.used >= m.limit:
		return nil, found, inboxstore.ErrFull
	}
	if old != nil {
		m.remove(old)
	}
	e := &entry{
		id:         terms.ID,
		record:     inboxstore.Record{State: inboxstore.Claimed, Fingerprint: terms.Fingerprint, Owner: terms.Owner},
		leaseUntil: now.Add(terms.Lease),
		expires:    now.Add(terms.Lease + terms.Retention),
	}
	m.entries[e.id] = e
	heap.Push(&m.queue, e)
	m.used += recordBytes
	return &memoryClaim{store: m, entry: e, terms: terms}, inboxstore.Record{}, nil
}

func (m *memory) Locate(_ context.Context, owner int64) (inboxstore.Digest, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.queue {
		if e.record.Owner == owner {
			return e.id, true, nil
		}
	}
	return inboxstore.Digest{}, false, nil
}

func (m *memory) Release(_ context.Context, id inboxstore.Digest, owner int64) (inboxstore.State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[id]
	found := e.recordAt(time.Now())
	if owner != inboxstore.AnyOwner && owner != found.Owner {
		return inboxstore.Absent, nil
	}
	if found.State == inboxstore.Abandoned || found.State == inboxstore.Failed {
		m.remove(e)
	}
	return found.State, nil
}

func (m *memory) sweep(now time.Time) {
	for n := 0; n < sweepStep || m.used >= m.limit; n++ {
		if len(m.queue) == 0 || now.Before(m.queue[0].expires) {
			return
		}
		m.remove(m.queue[0])
	}
}

func (m *memory) remove(e *entry) {
	delete(m.entries, e.id)
	heap.Remove(&m.queue, e.position)
	m.used -= recordBytes + int64(len(e.record.Answer))
}

type memoryClaim struct {
	store *memory
	entry *entry
	terms inboxstore.Terms
}

func (c *memoryClaim) Context(parent context.Context) context.Context {
	if parent.Value(inboxstore.TxKey{}) == nil {
		return parent
	}
	return context.WithValue(parent, inboxstore.TxKey{}, nil)
}

func (c *memoryClaim) Renew(context.Context) error {
	return c.ifOwner(func() { c.keep(c.terms.Lease) })
}

func (c *memoryClaim) Save(_ context.Context, state inboxstore.State, answer []byte) error {
	return c.ifOwner(func() {
		record := &c.entry.record
		c.store.used += int64(len(answer) - len(record.Answer))
		record.State, record.Answer = state, answer
		c.keep(0)
	})
}

func (c *memoryClaim) Reject(ctx context.Context, answer []byte) error {
	return c.Save(ctx, inboxstore.Settled, answer)
}

func (c *memoryClaim) Free(context.Context) error {
	return c.ifOwner(func() {
		if c.terms.TakeOver {
			c.keep(0)
		} else {
			c.store.remove(c.entry)
		}
	})
}

func (c *memoryClaim) ifOwner(change func()) error {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.store.entries[c.entry.id] != c.entry {
		return inboxstore.ErrLost
	}
	change()
	return nil
}

// keep sets the lease, and counts the retention from its end.
func (c *memoryClaim) keep(lease time.Duration) {
	c.entry.leaseUntil = time.Now().Add(lease)
	c.entry.expires = c.entry.leaseUntil.Add(c.terms.Retention)
	heap.Fix(&c.store.queue, c.entry.position)
}

// expiryQueue is a heap with the first entry to expire on top.
type expiryQueue []*entry

func (q expiryQueue) Len() int           { return len(q) }
func (q expiryQueue) Less(i, j int) bool { return q[i].expires.Before(q[j].expires) }

func (q expiryQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].position, q[j].position = i, j
}

func (q *expiryQueue) Push(x any) {
	e := x.(*entry)
	e.position = len(*q)
	*q = append(*q, e)
}

func (q *expiryQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return e
}
