package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

// walker gathers the signs of a JSON text, which may be cut short.
type walker struct {
	in     *json.Decoder
	asked  []string // the statuses that the write is meant to bring about
	signs  signs
	open   int // the objects and lists around the next token
	broken bool
}

// maxNesting is the limit of encoding/json, which does not apply it to tokens. Without
// it, a long answer could overflow the stack and end the process.
const maxNesting = 10000

// askedFor returns the statuses that a write to a path such as /orders/9/cancel is meant to bring about.
func askedFor(path string) []string {
	path = strings.TrimSuffix(path, "/")
	switch plain(path[strings.LastIndexAny(path, "/:")+1:]) {
	case "cancel", "void":
		return []string{"canceled", "cancelled"}
	case "reject", "decline":
		return []string{"rejected", "declined"}
	}
	return nil
}

func (w *walker) next() (json.Token, bool) {
	token, err := w.in.Token()
	switch token {
	case json.Delim('{'), json.Delim('['):
		w.open++
	case json.Delim('}'), json.Delim(']'):
		w.open--
	}
	w.broken = w.broken || err != nil || w.open > maxNesting
	return token, !w.broken
}

// value reads one value, and reports whether it was whole.
func (w *walker) value(at place) bool {
	token, ok := w.next()
	open, nests := token.(json.Delim)
	if !ok || !nests {
		sign := at.signOf(token) | at.signOfItem(token)
		if slices.Contains(w.asked, plain(fmt.Sprint(token))) {
			sign &^= partOff
		}
		w.signs |= sign
		return ok
	}
	for w.in.More() {
		inner := at
		if open == '{' {
			token, _ := w.next()
			name, _ := token.(string)
			inner = at.member(name)
		} else if at.depth == 0 || wrapperName.MatchString(at.name) || statusName.MatchString(at.name) {
			inner.depth, inner.own, inner.listed = max(at.depth, 1), false, at.own && at.depth > 0 // the items of a list are not the job
		}
		if w.broken || !w.value(inner) {
			return false
		}
	}
	if at.own && statusName.MatchString(at.name) && !w.signs.has(succeeded|failed|calledOff|running) {
		w.signs |= strange
	} else if at.listed && statusName.MatchString(at.name) && !w.signs.has(itemDone) {
		w.signs |= partStrange
	}
	_, ok = w.next()
	return ok
}

// timed is a reader that fails once its time is out.
type timed struct {
	from      *bytes.Reader
	outOfTime func() bool
}

func (t timed) Read(p []byte) (int, error) {
	if t.outOfTime != nil && t.from.Len() > 0 && t.outOfTime() {
		return 0, os.ErrDeadlineExceeded
	}
	return t.from.Read(p)
}
