package operation

import (
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/saferetry/saferetry/internal/newkey"
	"github.com/saferetry/saferetry/internal/safety"
)

// A key that the user gives to Begin may stay the same for one write, or be made anew
// each time that their code runs. This file says how far each key is believed.

// noKey is equal to no key that can be sent.
const noKey = "\x00"

var (
	timestamp  = regexp.MustCompile(`20\d\d-\d\d-\d\d[T _]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:\d\d| [+-]\d{4} \w+( m=[+-][\d.]+)?)?|20\d\d-\d\d-\d\d[T _-]\d\d-\d\d-\d\d|20\d{6}[T _-]\d{6}(\.\d+)?`)
	base64Like = regexp.MustCompile(`[\w+/=-]{16,}`)
	words      = regexp.MustCompile(`^((([A-Z]?[a-z]{2,})+\d*|[A-Z\d]*|[a-z\d]*)([_+/=-]|$))*$`)
	numberLike = regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:alnum:]]{8,}`)
	word       = regexp.MustCompile(`^(([A-Z]?[a-z]{3,})+|[A-Z]{3,})\d{0,6}$`)
)

// stemOf blanks out each part of a key that could be a random number or a timestamp.
func stemOf(key string) string {
	key = blank(timestamp.ReplaceAllString(key, noKey), base64Like, words.MatchString)
	return blank(key, numberLike, func(part string) bool {
		return len(part) < 20 && word.MatchString(part) && strings.Trim(part, "0123456789abcdefABCDEF") != ""
	})
}

func blank(key string, parts *regexp.Regexp, spared func(string) bool) string {
	return parts.ReplaceAllStringFunc(key, func(part string) string {
		if spared(part) {
			return part
		}
		return noKey
	})
}

// named reports whether the user's key is known to stay the same for one write.
func (op *Op) named() bool { return op.decl.stored || isDerived(op.decl.given) }

// NamesWrite reports whether key looks lasting, or is that of the operation, which may be nil.
func (op *Op) NamesWrite(key string) bool {
	return key != "" && (looksLasting(key) || op != nil && key == op.Summary().Key)
}

// saidNew reports whether the user has said that key was never sent. Begin says so. Do does
// not, of a lasting key that its function has put in the request.
func (op *Op) saidNew(key string) bool {
	return op.decl != nil && (!op.decl.doOwns || op.madeKey || !looksLasting(key))
}

// looksLasting reports whether a key is derived, or has no part that could be random.
func looksLasting(key string) bool { return isDerived(key) || stemOf(key) == key }

func isDerived(key string) bool {
	id, err := uuid.Parse(key)
	return err == nil && id.Version() == newkey.DerivedVersion
}

// stem returns what of the user's key would be the same if their code ran again.
func (op *Op) stem() string {
	if op.named() {
		return op.decl.given
	}
	return stemOf(op.decl.given)
}

// userKey is a key that the user chose for a write, or the zero value.
type userKey struct {
	stem  string
	named bool
}

// userKeyOf returns the key that was given to the operation, or else the one that w
// brings. An SDK may have made that, so it counts only if none of it could be random.
func (op *Op) userKeyOf(w *Write) userKey {
	switch {
	case op.decl.given != "":
		return userKey{op.stem(), op.named()}
	case op.decl.follows == nil && looksLasting(w.Key):
		return userKey{w.Key, isDerived(w.Key)}
	}
	return userKey{}
}

// toldApart reports whether two keys show their writes to be two. If all else says
// that one repeats the other, no guess at the keys' form will do.
func (k userKey) toldApart(other userKey, alike bool) bool {
	if k.stem == "" || other.stem == "" || alike && (!k.named || !other.named) {
		return false
	}
	return k.stem != other.stem
}

// resumeUnderKeyOf takes the key that a first write brings for the one that an earlier
// process used. The lock must be held.
func (op *Op) resumeUnderKeyOf(w *Write) {
	if !op.decl.underResume || op.decl.given != "" || !op.state.InDoubt() {
		return
	}
	if m := op.state.Memory(""); m.Key == noKey && !m.Sent && op.userKeyOf(w).stem != "" {
		m.Key = w.Key
		op.state = safety.Resume(m, time.Now())
	}
}

// lastingKey returns the user's key if an earlier process would have used it too, and
// otherwise noKey. Inside Resume only a random UUID is doubted, because released
// programs pass other keys there that look random and are stored.
func (op *Op) lastingKey() string {
	key := op.decl.given
	if key == "" {
		return noKey
	}
	id, err := uuid.Parse(key)
	fresh := err == nil && (id.Version() == 4 || id.Version() == 7)
	for outer := op.decl.parent; outer != nil; outer = outer.decl.parent {
		if outer.decl.stored && outer.decl.given == key {
			return key
		}
		fresh = fresh || outer.decl.restored && op.stem() != key
	}
	if fresh {
		return noKey
	}
	return key
}
