package inbox

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/keyrecord"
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

var errFull = errors.New("the store is full of live records; raise its limit or shorten the retention")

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
// to start or close. It takes 10 ms to return, so that a key which is first sent
// afterwards is plainly younger than the store, and can be closed.
func NewMemoryStore(options ...MemoryOption) Store {
	m := &memory{memorySettings: memorySettings{limit: defaultMemoryLimit}, began: time.Now(), entries: map[driver.Digest]*entry{}}
	for _, option := range options {
		if option != nil {
			option(&m.memorySettings)
		}
	}
	keyrecord.AwaitMemory(m.began)
	return m
}

type memory struct {
	memorySettings
	began time.Time

	mu      sync.Mutex
	entries map[driver.Digest]*entry
	queue   expiryQueue
	used    int64
}

// entry is one claim's record. A new claim gets a new entry.
type entry struct {
	id         driver.Digest
	record     driver.Record
	leaseUntil time.Time
	position   int // in the queue
}

func (e *entry) recordAt(now time.Time) driver.Record {
	if e == nil || !now.Before(e.record.Expires) {
		return driver.Record{}
	}
	record := e.record
	if record.State == driver.Claimed && !now.Before(e.leaseUntil) {
		record.State = driver.Abandoned
	}
	return record
}

func (m *memory) Records() driver.Records { return m }

func (m *memory) Transactional() bool { return false }

func (m *memory) Began(context.Context) (time.Time, error) { return m.began, nil }

func (m *memory) Claim(_ context.Context, terms driver.Terms) (driver.Claim, driver.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.sweep(now)

	old := m.entries[terms.ID]
	found := old.recordAt(now)
	switch {
	case terms.TakeOver && found.State == driver.Absent:
		// It was released a moment ago. The caller's retry will find the key free.
		return nil, driver.Record{State: driver.Claimed, Fingerprint: terms.Fingerprint}, nil
	case terms.TakeOver && found.State == driver.Abandoned && found.Fingerprint == terms.Fingerprint:
	case found.State != driver.Absent:
		return nil, found, nil
	case m.used >= m.limit:
		return nil, found, errFull
	}
	if old != nil {
		m.remove(old)
	}
	e := &entry{
		id:         terms.ID,
		record:     driver.Record{State: driver.Claimed, Fingerprint: terms.Fingerprint, Answer: terms.Note, Owner: terms.Owner},
		leaseUntil: now.Add(terms.Lease),
	}
	e.record.Expires = terms.Expires(driver.Claimed, e.leaseUntil)
	m.entries[e.id] = e
	heap.Push(&m.queue, e)
	m.used += recordBytes + int64(len(terms.Note))
	return &memoryClaim{store: m, entry: e, terms: terms}, driver.Record{}, nil
}

func (m *memory) Locate(_ context.Context, owner int64) (driver.Digest, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.queue {
		if e.record.Owner == owner {
			return e.id, true, nil
		}
	}
	return driver.Digest{}, false, nil
}

func (m *memory) Find(_ context.Context, id driver.Digest) (driver.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[id].recordAt(time.Now()), nil
}

func (m *memory) EachUnknown(_ context.Context, visit func(driver.Record)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	for _, e := range m.queue {
		if record := e.recordAt(now); record.State.Unknown() {
			visit(record)
		}
	}
	return nil
}

func (m *memory) Release(_ context.Context, id driver.Digest, owner int64) (bool, error) {
	return m.ifUnknown(id, owner, m.remove), nil
}

func (m *memory) Settle(_ context.Context, id driver.Digest, owner int64, answer []byte, expires time.Time) (bool, error) {
	return m.ifUnknown(id, owner, func(e *entry) {
		m.used += int64(len(answer) - len(e.record.Answer))
		e.record = driver.Record{State: driver.Settled, Fingerprint: e.record.Fingerprint, Answer: answer, Owner: -1, Expires: expires}
		heap.Fix(&m.queue, e.position)
	}), nil
}

func (m *memory) ifUnknown(id driver.Digest, owner int64, change func(*entry)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[id]
	if found := e.recordAt(time.Now()); !found.State.Unknown() || found.Owner != owner {
		return false
	}
	change(e)
	return true
}

func (m *memory) sweep(now time.Time) {
	for n := 0; n < sweepStep || m.used >= m.limit; n++ {
		if len(m.queue) == 0 || now.Before(m.queue[0].record.Expires) {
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
	terms driver.Terms
}

func (c *memoryClaim) Tx() any { return nil }

func (c *memoryClaim) Renew(context.Context) error {
	return c.ifOwner(func() { c.keep(c.terms.Lease) })
}

func (c *memoryClaim) Save(_ context.Context, state driver.State, answer []byte) error {
	return c.ifOwner(func() {
		record := &c.entry.record
		c.store.used += int64(len(answer) - len(record.Answer))
		record.State, record.Answer = state, answer
		c.keep(0)
	})
}

func (c *memoryClaim) Reject(ctx context.Context, answer []byte) error {
	return c.Save(ctx, driver.Settled, answer)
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
	if c.store.entries[c.entry.id] != c.entry || c.entry.record.Owner != c.terms.Owner {
		return driver.ErrLost
	}
	change()
	return nil
}

// keep sets the lease, and counts the retention from its end.
func (c *memoryClaim) keep(lease time.Duration) {
	c.entry.leaseUntil = time.Now().Add(lease)
	c.entry.record.Expires = c.terms.Expires(c.entry.record.State, c.entry.leaseUntil)
	heap.Fix(&c.store.queue, c.entry.position)
}

// expiryQueue is a heap with the first entry to expire on top.
type expiryQueue []*entry

func (q expiryQueue) Len() int           { return len(q) }
func (q expiryQueue) Less(i, j int) bool { return q[i].record.Expires.Before(q[j].record.Expires) }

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
