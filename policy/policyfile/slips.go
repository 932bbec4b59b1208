package policyfile

import (
	"errors"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// checkKeyIsSent catches keyed beside a preset that sends no key. Together they
// promise a key in the body, and a write would be repeated with none at all.
func (d *downstream) checkKeyIsSent() error {
	if !d.policy.Keyed || !d.policy.Key.Disabled || d.lines["key.disabled"] > 0 {
		return nil
	}
	return at(d.lines["keyed"], errors.New("keyed is true, but the preset sends no key; set key.disabled to false to send one, or to true if it travels in the body"))
}

// checkHosts catches the dash too many that splits a route in two, and so gives
// this downstream's promises to every host.
func (d *downstream) checkHosts() error {
	for _, m := range d.matches {
		if first := d.matches[0]; (m.host == "") != (first.host == "") {
			if first.host == "" {
				m = first
			}
			return at(m.lines[""], errors.New("this route has no host and so matches every host, unlike the others; remove a stray dash, or give it a downstream of its own"))
		}
	}
	return nil
}

// host is stricter than a URL, where $HOST, two names with a comma, and a name
// with a pasted quote or invisible space are hosts that silently match nothing.
func host(name string, node *yaml.Node) (string, error) {
	value, err := text(name, node)
	if err != nil || strings.ContainsAny(value, "/@?") { // a pasted URL, which checkRoutes shows without its secrets
		return value, err
	}
	if strings.ContainsFunc(value, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && !strings.ContainsRune(".-_:[]", r)
	}) {
		return "", mismatch(name, node, "one host such as api.example.com, with no wildcard or variable")
	}
	return value, nil
}
