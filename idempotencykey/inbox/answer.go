package inbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// answer is a response as it is stored.
type answer struct {
	status int
	fields []field
	body   []byte
}

type field struct {
	name   string
	values []string
}

// with returns a with more fields, and leaves a as it is.
func (a answer) with(more ...field) answer {
	a.fields = append(slices.Clip(a.fields), more...)
	return a
}

// value returns the value of a field that has exactly one, or "".
func (a answer) value(name string) string {
	for _, f := range a.fields {
		if len(f.values) == 1 && strings.EqualFold(f.name, name) {
			return f.values[0]
		}
	}
	return ""
}

// answerVersion is the first byte of a stored answer. In version 1 it is followed
// by the status, the number of headers, each header's name, number of values and
// values, and the body. Numbers are uvarints; every string has its length before it.
const answerVersion = 1

func (a answer) encode() []byte {
	head := append(make([]byte, 0, 256), answerVersion)
	head = binary.AppendUvarint(head, uint64(a.status))
	head = binary.AppendUvarint(head, uint64(len(a.fields)))
	for _, f := range a.fields {
		head = binary.AppendUvarint(appendFields(head, f.name), uint64(len(f.values)))
		head = appendFields(head, f.values...)
	}
	head = binary.AppendUvarint(head, uint64(len(a.body)))
	// The memory store keeps this slice, so it has no room to spare.
	return append(append(make([]byte, 0, len(head)+len(a.body)), head...), a.body...)
}

var errDamaged = errors.New("it is damaged")

// decodeAnswer returns an answer whose body is part of b.
func decodeAnswer(b []byte) (answer, error) {
	if len(b) == 0 {
		return answer{}, errDamaged
	}
	if b[0] != answerVersion {
		return answer{}, fmt.Errorf("its format has version %d, and this release reads %d", b[0], answerVersion)
	}
	d := decoder{rest: b[1:]}
	a := answer{status: d.number(999)}
	fields := d.count()
	if fields > 0 {
		a.fields = make([]field, 0, min(fields, 16))
	}
	values := make([]string, 0, min(fields, 16)) // of all fields, in one allocation
	for ; fields > 0 && !d.damaged; fields-- {
		f, from := field{name: string(d.bytes())}, len(values)
		for n := d.count(); n > 0 && !d.damaged; n-- {
			values = append(values, string(d.bytes()))
			f.values = slices.Clip(values[from:])
		}
		a.fields = append(a.fields, f)
	}
	a.body = d.bytes()
	if d.damaged || len(d.rest) > 0 || a.status < 200 {
		return answer{}, errDamaged
	}
	return a, nil
}

// decoder remembers a fault, so that its caller need only ask at the end.
type decoder struct {
	rest    []byte
	damaged bool
}

func (d *decoder) number(most int) int {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > uint64(most) {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}

// count reads a number of things that each take at least a byte.
func (d *decoder) count() int { return d.number(len(d.rest)) }

func (d *decoder) bytes() []byte {
	n := d.count()
	if n > len(d.rest) {
		d.damaged = true
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (a answer) write(w http.ResponseWriter) {
	for _, f := range a.fields {
		w.Header()[f.name] = f.values
	}
	w.WriteHeader(a.status)
	// gin only notes a status until the first write, so its error middleware could still change
	// it. WriteHeaderNow would go past a writer that buffers, and send 200 in its place.
	if _, lazy := w.(interface{ WriteHeaderNow() }); lazy || len(a.body) > 0 {
		_, _ = w.Write(a.body) // it fails only if the client has left
	}
}
