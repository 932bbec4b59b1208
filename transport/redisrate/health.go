package redisrate

import (
	"log/slog"
	"sync"
	"time"
)

// probeEvery is how often one caller tries a Redis that is away.
const probeEvery = time.Second

// settling is how long a process keeps to its share after Redis returns. The
// others are still using theirs, unseen by Redis, until their own next probe.
const settling = probeEvery * 3 / 2

// health remembers that Redis is away, so that only a few callers wait for it.
type health struct {
	log *slog.Logger

	mu        sync.Mutex
	away      error
	nextProbe time.Time
	back      time.Time // when Redis last returned
}

func (h *health) worthTrying(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.away == nil {
		return true
	}
	if now.Before(h.nextProbe) {
		return false
	}
	h.nextProbe = now.Add(probeEvery)
	return true
}

func (h *health) record(err error, now time.Time) {
	h.mu.Lock()
	changed := (h.away == nil) != (err == nil)
	h.away, h.nextProbe = err, now.Add(probeEvery)
	if changed && err == nil {
		h.back = now
	}
	h.mu.Unlock()
	switch {
	case changed && err != nil:
		h.log.Warn("redisrate: Redis is away, keeping to the local share", "error", err)
	case changed:
		h.log.Info("redisrate: Redis is back, sharing the limit again")
	}
}

func (h *health) justBack(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return now.Before(h.back.Add(settling))
}

func (h *health) err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.away
}
