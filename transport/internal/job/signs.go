package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// signs is the set of things that a body shows about its job.
type signs uint32

const (
	// These come from the job's own status.
	succeeded signs = 1 << iota
	failed
	calledOff // it was cancelled or turned down, which a write may also do to a resource
	running   // or it has ended in a way that settles nothing
	strange   // a word or a value that we do not know

	trouble     // an error, or a word of failure beside the status
	otherStatus // a status under another name, which we do not know
	partUnsure  // something further inside was called off, or has a word of failure
	partOff     // that is its status
	partStrange // something further inside has a status that we do not know
	itemDone    // an item of a list has succeeded, which proves nothing of the job
	envelope    // its status is "success", "successful" or "error", which often says only how the poll went
	wrapped     // it has an HTTP status of 200, which may be that of an envelope
	retried     // it has a count of retries, so a failure may not be final
	nextTry     // it has a time for another try, which may be left over after a success
	notFinal    // it has "final": false, which a result that is a draft may have too
	finished    // it has succeeded, in a word that is not an envelope's
	named       // it has an id, so it is about a job and not about the poll
	page        // it is HTML, so it may be a login page
	unreadable  // it is not JSON, and may hold a status
)

func (s signs) has(oneOf signs) bool { return s&oneOf != 0 }

func trimmed(body []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))) }

func isJSON(body []byte) bool {
	return bytes.HasPrefix(body, []byte("{")) || bytes.HasPrefix(body, []byte("["))
}

func signsIn(a Answer) signs {
	body := trimmed(a.Body)
	if len(body) == 0 && !a.Whole {
		return unreadable
	}
	if !isJSON(body) {
		return signsInText(body, a.ContentType)
	}
	w := walker{in: json.NewDecoder(timed{bytes.NewReader(body), a.OutOfTime}), asked: askedFor(a.WritePath)}
	w.in.UseNumber()
	for !w.broken && w.in.More() {
		w.value(place{own: true})
	}
	if w.broken && a.Whole || a.OutOfTime != nil && a.OutOfTime() {
		w.signs |= unreadable
	} else if w.broken {
		w.signs |= otherStatus // one may follow
	}
	return w.signs
}

var tellingText = regexp.MustCompile(`(?i)status|state\b|error|fault|fail|cancel|reject|declin|abort|expired|` +
	`running|pending|processing|waiting|queued|progress|started`)

// signsInText reads a body that is not JSON. It may be the job's product, such as a
// receipt, but only if nothing in it could speak of the job.
func signsInText(body []byte, contentType string) signs {
	body = bytes.ReplaceAll(body, []byte{0}, nil) // as in UTF-16
	switch kind, _, _ := strings.Cut(strings.ToLower(contentType), ";"); {
	case strings.HasPrefix(kind, "image/"), kind == "application/pdf", kind == "application/zip", kind == "text/csv":
		return 0
	case tellingText.Match(body):
		return unreadable
	case kind == "text/html":
		return page
	}
	return 0
}

// place is where a JSON value stands.
type place struct {
	name    string // of its member, in lower case and without separators
	own     bool   // that member is the job's own, or a wrapper's
	listed  bool   // it would be, but for a list around it
	inError bool
	depth   int
}

var (
	statusName  = regexp.MustCompile(`^(job|task|operation)?(status|state)$`)
	statusLike  = regexp.MustCompile(`(status|state|phase|outcome|conclusion|(status|result|response|http)code)$`)
	errorName   = regexp.MustCompile(`^err$|error|exception|^fault|fail(ed|ure)|^exitcode$|^(decline|refusal)(code|reason)$`)
	doneName    = regexp.MustCompile(`^(is)?(done|finished|completed?|ready|ok|success|successful|succeeded|paid|applied|processed|approved|authori[sz]ed)$`)
	endName     = regexp.MustCompile(`^((completed|finished|ended|processed)(at|on)|endtime)$`)
	retryName   = regexp.MustCompile(`^(willretry|retrying)$`)
	nextTryName = regexp.MustCompile(`^((next)?retry(at|in)|nextattempt(at)?)$`)
	triesName   = regexp.MustCompile(`^((retries|attempts)(left|remaining)|(max|remaining)(retries|attempts))$`)
	idName      = regexp.MustCompile(`^((job|task|operation)?id|name)$`)
	errorClass  = regexp.MustCompile(`(error|exception)$`) // a name such as RateLimitError is no job's
	wrapperName = regexp.MustCompile(`^(job|task|operation|data|attributes)$`)
	httpStatus  = regexp.MustCompile(`^[1-5]\d\d$`)
	shortWord   = regexp.MustCompile(`^\D{0,2}$`)       // such as "ok", or the state in an address
	rateName    = regexp.MustCompile(`^percent(age)?$`) // inside a result, it may be that of a tax
	percentName = regexp.MustCompile(`^(progress|percent(age)?(completed?|done)?)$`)
)

// member returns the place of a member of the object at p.
func (p place) member(name string) place {
	isStatus := p.own && statusName.MatchString(p.name)
	return place{
		name: plain(name), own: p.depth == 0 || isStatus || p.own && wrapperName.MatchString(p.name),
		listed:  p.listed && (statusName.MatchString(p.name) || wrapperName.MatchString(p.name)),
		inError: p.inError || errorName.MatchString(plain(name)), depth: p.depth + 1,
	}
}

// signOf returns what a value that is neither an object nor a list shows.
func (p place) signOf(value json.Token) signs {
	if value == nil && p.own && endName.MatchString(p.name) {
		return otherStatus
	} else if value == nil {
		return 0
	}
	word := plain(fmt.Sprint(value))
	meaning := meaningOf(word)
	isSet := word != "" && word != "0" && word != "false"
	bad := meaning.has(failed | calledOff | running)
	// An HTTP status beside the job's own is that of the work, or of the poll.
	isCode := statusLike.MatchString(p.name) && httpStatus.MatchString(word) && (!p.own || !statusName.MatchString(p.name))
	switch {
	case p.inError && isSet:
		return trouble
	case p.inError:
		return 0
	case isCode && word >= "400":
		return trouble
	case statusName.MatchString(p.name) && httpStatus.MatchString(word) && word >= "400": // as in a problem document
		return strange | trouble
	case isCode && word == "200":
		return wrapped
	case !p.own && (meaning.has(failed|running) && statusLike.MatchString(p.name) || doneName.MatchString(p.name) && word == "false"):
		return trouble // the job's own status may be only that of an envelope
	case !p.own && bad && statusLike.MatchString(p.name):
		return partUnsure | partOff
	case !p.own && p.depth <= 1 && isBadWord(word):
		return partUnsure
	case !p.own && statusName.MatchString(p.name) && meaning == strange && !shortWord.MatchString(word),
		!p.own && percentName.MatchString(p.name) && !rateName.MatchString(p.name) && share(word) != 100 && share(word) != 1:
		return partStrange
	case !p.own:
		return 0
	case p.name == "status" && word == "error" && p.depth == 1, statusName.MatchString(p.name) && (word == "success" || word == "successful" && p.depth == 1):
		return meaning | envelope
	case idName.MatchString(p.name) && word != "" && !errorClass.MatchString(word):
		return named
	case retryName.MatchString(p.name) && isSet:
		return running
	case nextTryName.MatchString(p.name) && isSet:
		return nextTry
	case p.name == "final" && word == "false":
		return notFinal
	case triesName.MatchString(p.name) && isSet:
		return retried
	case statusName.MatchString(p.name) && meaning == succeeded:
		return succeeded | finished
	case statusName.MatchString(p.name):
		return meaning
	case (p.name == "done" || p.name == "finished") && word == "false":
		return running
	case doneName.MatchString(p.name) && word == "false":
		return trouble
	case statusLike.MatchString(p.name) && bad, isBadWord(word), percentName.MatchString(p.name) && share(word) != 100 && share(word) != 1:
		return trouble
	case statusLike.MatchString(p.name) && meaning == strange, percentName.MatchString(p.name) && share(word) == 1:
		return otherStatus
	case (p.name == "message" || p.name == "detail") && tellingText.MatchString(fmt.Sprint(value)):
		return otherStatus
	}
	return 0
}

// signOfItem returns what a value in a list's item adds. Some APIs give the job as a list
// of one, so whatever would speak against the job's success leaves doubt there too.
func (p place) signOfItem(value json.Token) signs {
	if !p.listed {
		return 0
	}
	p.own = true
	switch s := p.signOf(value); {
	case s.has(failed | calledOff | running | strange | trouble | otherStatus | nextTry | notFinal):
		return partStrange
	case s.has(succeeded):
		return itemDone
	}
	return 0
}

// share reads a job's progress. All of it is 100, or as a fraction 1.
func share(word string) float64 {
	n, _ := strconv.ParseFloat(strings.TrimSuffix(word, "%"), 64)
	return n
}
