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
	base64Like = regexp.MustCompile(`[\w+/=-]{16,}`)
	numberLike = regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:alnum:]]{10,}`)
	word       = regexp.MustCompile(`^[a-z]{1,15}$`)
)

// stemOf blanks out each part of a key that could be a random number or a timestamp.
func stemOf(key string) string {
	key = blank(key, base64Like, func(part string) bool { return part == strings.ToLower(part) || part == strings.ToUpper(part) })
	return blank(key, numberLike, word.MatchString)
}

func blank(key string, parts *regexp.Regexp, spared func(string) bool) string {
	return parts.ReplaceAllStringFunc(key, func(part string) string {
		if spared(part) {
			return part
		}
		return noKey
	})
}

// stem returns what of the user's key would be the same if their code ran again.
func (op *Op) stem() string {
	d := op.decl
	if id, err := uuid.Parse(d.given); d.stored || err == nil && id.Version() == newkey.DerivedVersion {
		return d.given
	}
	return stemOf(d.given)
}

// toldApart reports whether the keys of two operations show them to be two writes.
func (op *Op) toldApart(other *Op) bool {
	return op.decl.given != "" && other.decl.given != "" && op.stem() != other.stem()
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
