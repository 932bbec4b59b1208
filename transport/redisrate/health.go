package redisrate

import (
	"log/slog"
	"sync"
	"time"
)

// probeEvery is how often one caller tries a Redis that is away.
const probeEvery = time.Second

// health remembers that Redis is away, so that only a few callers wait for it.
type health struct {
	log *slog.Logger

	mu        sync.Mutex
	away      error
	nextProbe time.Time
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
	h.mu.Unlock()
	switch {
	case changed && err != nil:
		h.log.Warn("redisrate: Redis is away, keeping to the local share", "error", err)
	case changed:
		h.log.Info("redisrate: Redis is back, sharing the limit again")
	}
}

func (h *health) err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.away
}
