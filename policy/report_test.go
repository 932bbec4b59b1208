package policy_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
)

var (
	errTransient = policy.Mark(io.EOF, policy.Transient)
	errPermanent = policy.Mark(io.EOF, policy.Permanent)
)

func TestOutcomeOf(t *testing.T) {
	for i, c := range []struct {
		err  error
		want policy.Outcome
	}{
		{nil, policy.Succeeded},
		{policy.Mark(nil, policy.Permanent), policy.Succeeded},
		{io.EOF, policy.Unknown},
		{policy.Mark(io.EOF, 99), policy.Unknown},
		{fmt.Errorf("saving: %w", errTransient), policy.Transient},
		{policy.RetryAfter(errTransient, time.Second), policy.Transient},
		{policy.Mark(errTransient, policy.Unknown), policy.Unknown},
		{policy.Report{Outcome: policy.Unknown, Cause: errTransient}.Err(), policy.Unknown},
		{errors.Join(errTransient, errPermanent), policy.Permanent},
		{errors.Join(errTransient, io.EOF), policy.Unknown},
		{errors.Join(errTransient, policy.Mark(io.EOF, policy.Succeeded)), policy.Unknown},
	} {
		if got := policy.OutcomeOf(c.err); got != c.want {
			t.Errorf("row %d: got %v, want %v", i, got, c.want)
		}
	}
	if !errors.Is(errTransient, io.EOF) || errTransient.Error() != "EOF" {
		t.Errorf("Mark changed the error to %v", errTransient)
	}
}

func TestAnErrorSaysWhatToDoNext(t *testing.T) {
	for want, rep := range map[string]policy.Report{
		"POST api.test/charges: outcome unknown after 3 attempts (key k): EOF; not retried: no attempts left; look the operation up before undoing it": {
			Request: "POST api.test/charges", Attempts: 3, Key: "k", Cause: io.EOF, Reason: policy.ReasonAttempts,
		},
		"not applied (transient) after 1 attempt: status 429; not retried: asked to wait too long; come back in 1h0m0s": {
			Outcome: policy.Transient, Attempts: 1, Status: 429, RetryAfter: time.Hour, Reason: policy.ReasonRetryAfter,
		},
		`not applied (permanent): Post "https://api.test/x": EOF`: {
			Outcome: policy.Permanent, Key: "bad\nkey", Cause: errors.New(`Post "https://me:secret@api.test/x?token=secret": EOF`),
		},
	} {
		if got := rep.Err().Error(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestWithoutAWriteTheErrorDecides(t *testing.T) {
	for _, c := range []struct {
		err            error
		begun, resumed policy.Outcome
	}{
		{nil, policy.Succeeded, policy.Succeeded},
		{errPermanent, policy.Permanent, policy.Unknown},
		{errTransient, policy.Transient, policy.Unknown},
		{io.EOF, policy.Unknown, policy.Unknown},
		{policy.Mark(io.EOF, policy.Succeeded), policy.Succeeded, policy.Unknown},
	} {
		_, begun := policy.Begin(t.Context(), "k")
		_, resumed := policy.Resume(t.Context(), "k")
		if b, r := begun.Report(c.err), resumed.Report(c.err); b.Outcome != c.begun || r.Outcome != c.resumed || b.Key != "k" {
			t.Errorf("%v: begun %+v, resumed %+v", c.err, b, r)
		}
	}
}
