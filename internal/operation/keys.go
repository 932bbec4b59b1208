package operation

import (
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/saferetry/saferetry/internal/newkey"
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
func (op *Op) named() bool {
	id, err := uuid.Parse(op.decl.given)
	return op.decl.stored || err == nil && id.Version() == newkey.DerivedVersion
}

// stem returns what of the user's key would be the same if their code ran again.
func (op *Op) stem() string {
	if op.named() {
		return op.decl.given
	}
	return stemOf(op.decl.given)
}

// toldApart reports whether the keys of two operations show them to be two writes. If
// all else says that one repeats the other, no guess at the keys' form will do.
func (op *Op) toldApart(other *Op, alike bool) bool {
	if op.decl.given == "" || other.decl.given == "" || alike && (!op.named() || !other.named()) {
		return false
	}
	return op.stem() != other.stem()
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
		if outer.decl.given == key {
			return key
		}
		fresh = fresh || outer.decl.restored && op.stem() != key
	}
	if fresh {
		return noKey
	}
	return key
}
