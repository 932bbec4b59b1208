package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"time"
)

// A write is what one call does. Client, server and ledger each derive it from the call's id.
type write struct {
	body     []byte        // nil for none
	streamed bool          // the body has no length, and cannot be rewound
	deadline time.Duration // the caller's own; 0 for none

	onHeaders bool  // the server acts before it reads the body
	declined  bool  // the server answers 402, and never applies it
	throttled uint8 // bit n: the server answers arrival n with 429, before it looks at the key
}

// noise is cut into bodies.
var noise = func() []byte {
	b := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

func writeOf(seed uint64, id int) write {
	r := rand.New(rand.NewPCG(seed, uint64(id)))
	oneIn := func(n int) bool { return r.IntN(n) == 0 }
	w := write{onHeaders: oneIn(2), declined: oneIn(100)}
	if !oneIn(3) {
		size := 1 + r.IntN(1<<10)
		if oneIn(50) {
			size = 1 + r.IntN(32<<10) // more than one write, frame or TLS record
		}
		w.body, w.streamed = noise[r.IntN(len(noise)-size):][:size], oneIn(2)
	}
	if oneIn(100) {
		w.deadline = 1 + time.Duration(r.Int64N(int64(2*time.Millisecond)))
	}
	for n := range maxAttempts {
		if oneIn(20) {
			w.throttled |= 1 << n
		}
	}
	return w
}

func (w write) reader() io.Reader {
	switch {
	case w.body == nil:
		return nil
	case w.streamed:
		return struct{ io.Reader }{bytes.NewReader(w.body)}
	}
	return bytes.NewReader(w.body)
}
