package outbox

import (
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// seen is what a try has shown. It decides only whether another try is worth making.
// Whether that try may send is for the operation to say, when the time comes.
type seen struct {
	policy.Report
	Wait, TimeLeft time.Duration

	Resumed        bool // the write was in doubt before this try
	LookupCutShort bool
}

// next returns the state of the message after the try.
func (s seen) next() State {
	situation := safety.Situation{Outcome: safety.Outcome(s.Outcome), Max: 1, Wait: s.Wait, TimeLeft: s.TimeLeft}
	switch {
	case s.looksAgain():
		return Waiting
	case s.Outcome == policy.Succeeded:
	case s.badCredentials(), s.Outcome == policy.Unknown && s.LookupCutShort:
		situation.Outcome = safety.Transient
	case s.hopeless():
		situation.Outcome = safety.Permanent
	}

	switch step := safety.Next(situation); {
	case step == safety.Done:
		return Delivered
	case step == safety.Again:
		return Waiting
	case s.Outcome == policy.Unknown:
		return InDoubt
	case s.Outcome == policy.Permanent && !s.badCredentials() && !closed(s.Report) && (s.Status != 0 || s.SettledBy != ""):
		return Rejected
	}
	return GivenUp
}

// looksAgain reports whether this try has put the write in doubt beyond repeating.
// It may have had no time left for a lookup, so one more try follows at once.
func (s seen) looksAgain() bool {
	return s.Outcome == policy.Unknown && s.Reason == policy.ReasonUnsafe && !s.Resumed && !s.LookupCutShort
}

// badCredentials reports whether the answer is about the relay and not the message.
// Credentials are added anew for each try, so a later one may pass.
func (s seen) badCredentials() bool {
	return (s.Status == http.StatusUnauthorized || s.Status == http.StatusProxyAuthRequired) && s.SettledBy == "" && !s.Replayed
}

// hopeless reports whether the chain stopped for a reason that time does not mend.
func (s seen) hopeless() bool {
	switch s.Reason {
	case policy.ReasonPermanent, policy.ReasonUnsafe, policy.ReasonOperation, policy.ReasonRedirect,
		policy.ReasonKeyReused, policy.ReasonAdvice, policy.ReasonVetoed:
		return true
	}
	return false
}

// closed reports whether the downstream has answered that the key is closed.
func closed(r policy.Report) bool { return r.Status == http.StatusGone && r.SettledBy != "" }

// afterClose returns the state of a message whose doubt a close of its key has settled.
func afterClose(r policy.Report) State { return seen{Report: r}.next() }

func reasonOf(r policy.Report) string {
	if r.Outcome == policy.Succeeded {
		return ""
	}
	return plainText(r.Err().Error())
}

// plainText makes an error's text fit to store: short, valid, and without a URL's secrets.
func plainText(text string) string {
	const maxBytes = 2000
	text = redact.Text(text)
	if len(text) > maxBytes {
		text = text[:maxBytes] + "…"
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", ""), "?")
}
