package inbox

import (
	"strconv"
	"strings"
	"time"
)

// What the inbox notes for itself is stored among an answer's headers, under names that
// no header can have. An earlier release can therefore read the answer, and net/http
// leaves the notes out when that release replays it.
const (
	notePrefix      = "note:"
	noteClosedSince = notePrefix + "closed-since" // Unix microseconds
	noteMemorySince = notePrefix + "memory-since" // Unix microseconds
	noteScope       = notePrefix + "scope"
	noteKey         = notePrefix + "key"
	noteMethod      = notePrefix + "method"
	notePath        = notePrefix + "path"
	noteStarted     = notePrefix + "started"   // Unix milliseconds
	noteRetention   = notePrefix + "retention" // milliseconds
)

// maxNotedPath bounds what a caller can make the store keep without expiry.
const maxNotedPath = 2048

// note is what a person needs to look up a run whose outcome is unknown. It is stored
// only under [WithKeepUnknown], and only until the outcome is known.
type note struct {
	scope, key   string
	method, path string
	started      time.Time
	retention    time.Duration
}

func (n note) fields() []field {
	return []field{
		{noteScope, []string{n.scope}},
		{noteKey, []string{n.key}},
		{noteMethod, []string{n.method}},
		{notePath, []string{n.path[:min(len(n.path), maxNotedPath)]}},
		{noteStarted, []string{strconv.FormatInt(n.started.UnixMilli(), 10)}},
		{noteRetention, []string{strconv.FormatInt(n.retention.Milliseconds(), 10)}},
	}
}

// readNote returns the note in a stored answer, if it has one.
func readNote(stored []byte) (note, bool) {
	a, err := decodeAnswer(stored)
	if err != nil {
		return note{}, false
	}
	started, startedErr := strconv.ParseInt(a.value(noteStarted), 10, 64)
	retention, retentionErr := strconv.ParseInt(a.value(noteRetention), 10, 64)
	return note{
		scope: a.value(noteScope), key: a.value(noteKey), method: a.value(noteMethod), path: a.value(notePath),
		started: time.UnixMilli(started), retention: time.Duration(retention) * time.Millisecond,
	}, startedErr == nil && retentionErr == nil
}

func isNote(name string) bool { return strings.HasPrefix(name, notePrefix) }

func (a answer) withoutNotes() answer {
	a.fields = without(a.fields, func(f field) bool { return isNote(f.name) })
	return a
}
