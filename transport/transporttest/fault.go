package transporttest

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// A Fault is what happens to one attempt. Faults are comparable, and the zero
// Fault is [Succeed].
//
// A fault that applies a write still respects its key: if the key has been
// seen, nothing is applied, and the fault befalls the replayed answer instead.
type Fault struct {
	effect     effect
	answer     answer
	status     int
	retryAfter string
	delay      time.Duration
}

// effect is how far the request gets.
type effect uint8

const (
	handled effect = iota
	unhandled
	unsent
)

// answer is what the client gets back.
type answer uint8

const (
	genuine answer = iota
	substituted
	dropped
	withheld
	truncated
)

var (
	// Succeed applies the write and answers it.
	Succeed = Fault{}

	// ApplyThenDrop applies the write, then closes the connection (on HTTP/2,
	// resets the stream) without an answer.
	ApplyThenDrop = Fault{answer: dropped}

	// ApplyThenHang applies the write, then says nothing until the client gives up.
	ApplyThenHang = Fault{answer: withheld}

	// ApplyThenTruncate applies the write and sends the answer's headers, but
	// breaks off halfway through its body.
	ApplyThenTruncate = Fault{answer: truncated}

	// Drop looks like [ApplyThenDrop] to the client, but applies nothing.
	Drop = Fault{effect: unhandled, answer: dropped}

	// Hang looks like [ApplyThenHang] to the client, but applies nothing.
	Hang = Fault{effect: unhandled, answer: withheld}

	// FailToConnect fails as a refused dial does, so the client can prove that
	// nothing was sent. Only an [Injector] can play it; to make a [Server]
	// refuse connections, close it.
	FailToConnect = Fault{effect: unsent}
)

// ApplyThenStatus applies the write, then answers with status, as a proxy does
// that has lost the origin's answer. A repeat of the key gets the real answer.
func ApplyThenStatus(status int) Fault {
	return Fault{answer: substituted, status: status}
}

// Refuse answers with status, applies nothing and leaves the key unused.
func Refuse(status int) Fault {
	return Fault{effect: unhandled, answer: substituted, status: status}
}

// Slow applies the write after d. A [Server] holds the key meanwhile, so a
// duplicate meets 409, and goes on to apply the write even if the client has
// left. An [Injector] waits before it sends.
func Slow(d time.Duration) Fault {
	return Fault{delay: d}
}

// WithRetryAfter adds a Retry-After header to the answer of [Refuse] or
// [ApplyThenStatus]. The header counts whole seconds, so d is rounded up.
func (f Fault) WithRetryAfter(d time.Duration) Fault {
	seconds := max(d, 0) / time.Second
	if d%time.Second > 0 {
		seconds++
	}
	f.retryAfter = strconv.FormatInt(int64(seconds), 10)
	return f
}

// String describes the fault in a few words, such as "apply then 502".
func (f Fault) String() string {
	text := f.name()
	if f.retryAfter != "" {
		text += ", retry after " + f.retryAfter + "s"
	}
	return text
}

func (f Fault) name() string {
	endings := [...]string{substituted: strconv.Itoa(f.status), dropped: "drop", withheld: "hang", truncated: "truncate"}
	switch {
	case f.effect == unsent:
		return "fail to connect"
	case f.delay != 0:
		return "slow by " + f.delay.String()
	case f.answer == genuine:
		return "succeed"
	case f.effect == handled:
		return "apply then " + endings[f.answer]
	case f.answer == substituted:
		return "refuse with " + endings[f.answer]
	default:
		return endings[f.answer]
	}
}

func (f Fault) check() error {
	switch {
	case f.answer == substituted && (f.status < 200 || f.status > 599):
		return fmt.Errorf("fault %q: status is %d, want 200 to 599", f, f.status)
	case f.answer != substituted && f.retryAfter != "":
		return fmt.Errorf("fault %q: only Refuse and ApplyThenStatus can carry Retry-After", f)
	case f.delay < 0:
		return fmt.Errorf("fault %q: the delay is negative", f)
	}
	return nil
}

// substitute is the answer that the fault gives in place of the real one.
func (f Fault) substitute() reply {
	r := problem(f.status, "injected fault: "+f.String())
	if f.retryAfter != "" {
		r.header.Set("Retry-After", f.retryAfter)
	}
	if f.status == http.StatusNoContent || f.status == http.StatusNotModified {
		r.body = ""
	}
	return r
}
