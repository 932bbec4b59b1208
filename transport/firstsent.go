package transport

import (
	"maps"
	"net/http"
)

// firstSentHeader returns the name of the header in which the attempt still has to
// say when its key was first sent, or "".
func (x *exchange) firstSentHeader(key string) string {
	name := x.contract().Key.FirstSentHeader
	if name == "" || key == "" || x.req.Header.Get(name) != "" {
		return ""
	}
	return name
}

// checkFirstSent refuses a repeat that would have to invent that time. The
// downstream would take a key that it has forgotten for a new one.
func (x *exchange) checkFirstSent(key string) error {
	name := x.firstSentHeader(key)
	if name == "" {
		return nil
	}
	state := x.call.op.State()
	if _, exact := state.FirstSent(); exact || !state.AtRisk() {
		return nil
	}
	return x.call.op.Refusal("the write may have been sent at a time that is not known, and " + name + " must give that time; " +
		"use policy.Restore with the operation's ticket, or set the header yourself")
}

// withFirstSent returns h, or a copy that says when the key was first sent.
func (x *exchange) withFirstSent(h http.Header, key string) http.Header {
	name := x.firstSentHeader(key)
	if name == "" {
		return h
	}
	firstSent, _ := x.call.op.State().FirstSent()
	with := make(http.Header, len(h)+1)
	maps.Copy(with, h)
	with.Set(name, firstSent.UTC().Format(http.TimeFormat))
	return with
}
