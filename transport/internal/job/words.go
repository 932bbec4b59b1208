package job

import (
	"regexp"
	"strings"
)

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func plain(word string) string { return separators.Replace(strings.ToLower(word)) }

var meanings = map[string]signs{
	"succeeded": succeeded, "success": succeeded, "successful": succeeded, "completed": succeeded, "complete": succeeded, "done": succeeded,

	"failed": failed, "failure": failed, "error": failed, "errored": failed,
	"canceled": calledOff, "cancelled": calledOff, "rejected": calledOff, "declined": calledOff,
	"refused": calledOff, "denied": calledOff,

	"notstarted": running, "accepted": running, "submitted": running, "scheduled": running, "queued": running, "started": running,
	"inprogress": running, "running": running, "pending": running, "processing": running,
	"aborted": running, "expired": running, "timedout": running,
}

// isBadWord reports whether a word speaks against success wherever it stands.
func isBadWord(word string) bool { return meanings[word].has(failed | calledOff | running) }

// Such as "waiting", "partially_succeeded" and "completed with errors".
var unfinished = regexp.MustCompile(`ing$|^pending|partial|error|fail`)

// meaningOf returns what a word means as a status.
func meaningOf(word string) signs {
	if meaning, known := meanings[word]; known {
		return meaning
	} else if unfinished.MatchString(word) {
		return running
	}
	return strange
}
