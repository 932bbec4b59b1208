package transport

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// Key attaches one idempotency key to every attempt of a write, as p.Key says.
// A key in the caller's header goes out unchanged, except that p.Key.Quoted quotes it.
func Key(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &key{next} })
}

type key struct{ next step }

// carriedKey is the key of a write, as far as it has been looked for.
type carriedKey struct {
	value    string // "" if there is none
	searched bool   // the key step of this segment has looked, by the policy of x.to
	add      bool   // the request does not hold it yet, or not in the quotes that it needs
}

func (k *key) enter(x *exchange) handler {
	if x.call.read {
		return k.next.enter(x)
	}
	rule, op := &x.to.policy.Key, x.call.op
	found, err := findKey(x.req.Header, rule, op.BodyKey())
	switch {
	case found.value != "":
		op.Offer(found.value)
	case err == nil && !rule.Disabled && !rule.InBody && getsKey(rule, x.call.method, op.Given() != ""):
		found.value = op.Key()
		found.add = found.value != ""
		if op.Given() != "" {
			err = checkKey(found.value, rule)
		}
	}
	if err != nil {
		return refused{x.refuse(policy.Permanent, policy.ReasonPermanent, err)}
	}
	x.key = found
	return k.next.enter(x)
}

func getsKey(rule *policy.Key, method string, given bool) bool {
	if rule.Methods != (policy.MethodSet{}) {
		return rule.Methods.Has(method)
	}
	return given || !classify.IsIdempotent(method)
}

func honoursKey(rule *policy.Key, method string) bool {
	return getsKey(rule, method, true)
}

// findKey returns the key that a request holds already: in its header, under any
// spelling, or, if the rule says that it is in the body, the operation's.
func findKey(h http.Header, rule *policy.Key, given string) (carriedKey, error) {
	found := carriedKey{searched: true}
	if rule.InBody { // then the downstream does not look at a header
		if given == "" {
			return found, nil
		}
		if err := checkKey(given, rule); err != nil {
			return carriedKey{}, err
		}
		return carriedKey{searched: true, value: given}, nil
	}
	for name, values := range h {
		if len(name) != len(rule.Header) || !strings.EqualFold(name, rule.Header) {
			continue
		}
		for _, value := range values {
			if value == "" {
				continue
			}
			parsed, err := idempotencykey.Parse(value)
			if err == nil && found.value != "" && parsed != found.value {
				err = fmt.Errorf("%w: the request carries different keys, want one", idempotencykey.ErrInvalid)
			}
			if err = cmp.Or(err, checkKey(parsed, rule)); err != nil {
				return carriedKey{}, err
			}
			found.value = parsed
			found.add = found.add || rule.Quoted && !strings.HasPrefix(strings.TrimLeft(value, " \t"), `"`)
		}
	}
	return found, nil
}

func checkKey(key string, rule *policy.Key) error {
	if len(key) > rule.MaxLength {
		return fmt.Errorf("%w: it is %d bytes long, want at most %d", idempotencykey.ErrInvalid, len(key), rule.MaxLength)
	}
	return idempotencykey.Check(key)
}

// withKey returns a copy of h with the key in it. slot holds the header's value.
func (x *exchange) withKey(h http.Header, slot *[1]string) http.Header {
	k, rule := x.key, &x.to.policy.Key
	slot[0] = k.value
	if rule.Quoted || k.value[0] == '"' {
		slot[0] = idempotencykey.Quote(k.value)
	}
	with := make(http.Header, len(h)+1)
	for name, values := range h {
		if len(name) != len(rule.Header) || !strings.EqualFold(name, rule.Header) {
			with[name] = values[:len(values):len(values)] // an Add below must not reach the caller's
		}
	}
	with[rule.Header] = slot[:]
	return with
}

// honouredKey returns the key that the downstream will look at, or "".
func (x *exchange) honouredKey() (string, error) {
	rule, own := &x.contract().Key, &x.to.policy.Key
	if x.key.searched && own.Header == rule.Header && own.InBody == rule.InBody {
		return x.key.value, nil
	}
	found, err := findKey(x.req.Header, rule, x.call.op.BodyKey())
	return found.value, err
}
