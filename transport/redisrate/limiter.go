package redisrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"
)

const (
	// A process books no more than this much of the quota ahead, and queues its
	// other callers. So one that dies, or whose callers give up, wastes little,
	// and a busy one cannot crowd out the rest.
	bookAhead = 100 * time.Millisecond

	// endless stands for the patience of a caller with no deadline.
	endless = 365 * 24 * time.Hour
)

// A Limiter is one process's access to a shared limit. It is safe for
// concurrent use, runs nothing while idle, and needs no closing.
type Limiter struct {
	config Config
	shared bucket
	local  *rate.Limiter
	health health
	spares *spares

	bookingLocal sync.Mutex // keeps the local bucket's time in order, and a refused booking its last

	turns    chan struct{} // held from asking for a token until it is due
	callers  atomic.Int64  // with a turn or waiting for one
	lastWait atomic.Int64  // for the latest token from Redis, as a Duration
}

// New returns a Limiter, or an error that names a bad field. It does not
// contact Redis, so a process can start while Redis is away.
func New(client redis.UniversalClient, config Config) (*Limiter, error) {
	if client == nil {
		return nil, errors.New("redisrate: client is nil, want one from redis.NewClient")
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	c := config.withDefaults()
	gap := time.Duration(float64(time.Second) / c.PerSecond)
	return &Limiter{
		config: c,
		shared: bucket{script: redis_rate.NewLimiter(client), key: c.Key, gap: gap, burst: c.Burst, timeout: c.Timeout},
		local:  rate.NewLimiter(rate.Limit(c.LocalPerSecond), max(int(float64(c.Burst)*c.LocalPerSecond/c.PerSecond), 1)),
		health: health{log: c.Logger.With("key", c.Key, "localPerSecond", c.LocalPerSecond)},
		spares: new(spares),
		turns:  make(chan struct{}, max(bookAhead/gap, 1)),
	}, nil
}

// Wait blocks until an attempt may be sent. It fails only if ctx ends, or as
// soon as it is clear that the wait would outlast ctx's deadline. That error
// matches [context.DeadlineExceeded].
func (l *Limiter) Wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	place := l.callers.Add(1)
	defer l.callers.Add(-1)
	if wait := l.forecast(int(place)); wait > patience(ctx) {
		return l.tooLong(wait)
	}
	select {
	case l.turns <- struct{}{}:
		defer func() { <-l.turns }()
		return l.take(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Degraded returns why this process is keeping to its local share, or nil if it
// is not. It reflects the latest contact with Redis, and makes none itself.
func (l *Limiter) Degraded() error { return l.health.err() }

// forecast returns the wait of the caller at a place in the queue, from 1. One
// that has a turn at once is not forecast, as its bucket will say exactly.
func (l *Limiter) forecast(place int) time.Duration {
	turnsAhead := (place - 1) / cap(l.turns)
	if turnsAhead == 0 {
		return 0
	}
	seconds := float64(place-l.local.Burst()) / l.config.LocalPerSecond
	if l.Degraded() == nil {
		// Each turn lasts about as long as the latest, which reflects the demand of the other processes.
		contended := float64(turnsAhead) * time.Duration(l.lastWait.Load()).Seconds()
		seconds = max(float64(place-l.config.Burst)/l.config.PerSecond, contended)
	}
	return time.Duration(min(seconds, endless.Seconds()) * float64(time.Second))
}

func (l *Limiter) take(ctx context.Context) error {
	if due, ok := l.spares.take(time.Now()); ok {
		if wait := time.Until(due); wait > patience(ctx) {
			l.spares.add(due)
			return l.tooLong(wait)
		}
		return l.await(ctx, due)
	}
	if !l.health.worthTrying(time.Now()) {
		return l.takeLocal(ctx)
	}
	// The share comes first, as tokens from Redis that were spent late would bunch.
	if l.health.justBack(time.Now()) {
		if err := l.takeLocal(ctx); err != nil {
			return err
		}
	}
	answer := make(chan booking, 1)
	l.shared.startBooking(ctx, patience(ctx), func(booked booking) {
		l.health.record(booked.err, time.Now())
		answer <- booked
	})
	select {
	case booked := <-answer:
		return l.takeBooked(ctx, booked)
	case <-time.After(patience(ctx) / 2): // the call itself needs the rest
		return l.takeLocal(ctx)
	case <-ctx.Done():
		go func() {
			if booked := <-answer; booked.granted {
				l.spares.add(time.Now().Add(booked.wait))
			}
		}()
		return ctx.Err()
	}
}

func (l *Limiter) takeBooked(ctx context.Context, booked booking) error {
	switch {
	case booked.err != nil:
		return l.takeLocal(ctx)
	case !booked.granted || booked.wait > patience(ctx):
		return l.tooLong(booked.wait)
	}
	l.lastWait.Store(int64(booked.wait))
	return l.await(ctx, time.Now().Add(booked.wait))
}

// await waits for a token that is booked, and leaves it to another caller if ctx ends.
func (l *Limiter) await(ctx context.Context, due time.Time) error {
	select {
	case <-time.After(time.Until(due)):
		return nil
	case <-ctx.Done():
		l.spares.add(due)
		return ctx.Err()
	}
}

func (l *Limiter) takeLocal(ctx context.Context) error {
	due, ok := l.bookLocal(patience(ctx))
	if !ok {
		return fmt.Errorf("redisrate: the local share of %q has no room in time: %w", l.config.Key, context.DeadlineExceeded)
	}
	return l.await(ctx, due)
}

func (l *Limiter) bookLocal(patience time.Duration) (due time.Time, ok bool) {
	l.bookingLocal.Lock()
	defer l.bookingLocal.Unlock()
	now := time.Now()
	token := l.local.ReserveN(now, 1)
	if token.DelayFrom(now) > patience {
		token.CancelAt(now)
		return due, false
	}
	return now.Add(token.DelayFrom(now)), true
}

func (l *Limiter) tooLong(wait time.Duration) error {
	return fmt.Errorf("redisrate: %q has no room for another %v, which is past the deadline: %w",
		l.config.Key, wait.Round(time.Millisecond), context.DeadlineExceeded)
}

func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline), 0), endless)
	}
	return endless
}
