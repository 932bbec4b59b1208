package main

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

const (
	capacity    = 400 // requests a second
	serviceTime = 50 * time.Millisecond
	queueLength = 1000 // 2.5s of work, which is longer than an attempt's timeout
	roundTrip   = 2 * time.Millisecond
)

// server works through a queue at a fixed rate, and answers 503 when the queue
// is full, during the outage, and at random while it is flaky. Like most
// servers, it does the work even if the caller has stopped waiting, and that
// waste is what sustains a storm.
type server struct {
	tally *tally

	mu     sync.Mutex
	random *rand.Rand
	free   time.Duration // when the queue will be empty
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	status, takes := s.accept()
	select {
	case <-time.After(takes + roundTrip):
		return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func (s *server) accept() (status int, takes time.Duration) {
	const each = time.Second / capacity
	now := s.tally.arrive()
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := max(s.free-now, 0)
	if outage.covers(now) || flaky.covers(now) && s.random.IntN(4) == 0 || wait >= queueLength*each {
		return http.StatusServiceUnavailable, 0
	}
	s.free = now + wait + each
	return http.StatusOK, wait + serviceTime
}
