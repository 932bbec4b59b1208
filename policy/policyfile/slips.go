package policyfile

import "errors"

// checkKeyIsSent catches keyed beside a preset that sends no key. It would
// silently have no effect.
func (d *downstream) checkKeyIsSent() error {
	if !d.policy.Keyed || !d.policy.Key.Disabled || d.policy.Key.InBody || d.lines["key.disabled"] > 0 {
		return nil
	}
	return at(d.lines["keyed"], errors.New("keyed is true, but the preset sends no key; set key.disabled to false to send one, or key.inBody if it travels in the body"))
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
