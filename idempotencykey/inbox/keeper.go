package inbox

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// keeper claims keys, for requests and messages alike.
type keeper struct {
	settings
	records driver.Records
}

func newKeeper(store Store, options []Option) (keeper, error) {
	records, err := recordsOf(store)
	if err != nil {
		return keeper{}, err
	}
	s, err := newSettings(options)
	return keeper{settings: s, records: records}, err
}

func (k *keeper) terms(id, fingerprint driver.Digest) driver.Terms {
	return driver.Terms{ID: id, Fingerprint: fingerprint, Owner: rand.Int64(), Lease: k.lease, Retention: k.retention}
}

// claim asks the store for a key, and logs an unknown outcome that stands in the way.
// The key is only for the log.
func (k *keeper) claim(ctx context.Context, key string, terms driver.Terms) (driver.Claim, driver.Record, error) {
	claim, record, err := k.records.Claim(ctx, terms)
	if err == nil && record.State.Unknown() && record.Fingerprint == terms.Fingerprint {
		message := "inbox: earlier work failed, so its outcome is unknown"
		if record.State == driver.Abandoned {
			message = "inbox: a claim was abandoned, so its outcome is unknown"
		}
		_, kept := readNote(record.Answer)
		k.log(ctx, slog.LevelWarn, message, key, nil, claimAttr(record.Owner), keptAttr(kept, record.Expires))
	}
	return claim, record, err
}

// begin returns a run, or else the record that stands in its way.
func (k *keeper) begin(ctx context.Context, key string, terms driver.Terms, n note) (*run, driver.Record, error) {
	var noted []field
	if k.keepUnknown && key != "" {
		n.started, n.retention = time.Now(), k.retention
		noted = n.fields()
		terms.KeepUnknown, terms.Note = true, outcomeUnknown.answer().with(noted...).encode()
	}
	claim, record, err := k.claim(ctx, key, terms)
	if err == nil && k.rerunAbandoned && record.State == driver.Abandoned && record.Fingerprint == terms.Fingerprint {
		terms.TakeOver = true
		claim, record, err = k.records.Claim(ctx, terms)
	}
	if claim == nil {
		return nil, record, err
	}
	return &run{keeper: k, claim: claim, key: key, owner: terms.Owner, rerun: terms.TakeOver, noted: noted}, record, nil
}

func (k *keeper) log(ctx context.Context, level slog.Level, message, key string, err error, more ...slog.Attr) {
	attrs := append([]slog.Attr{slog.String("key", key)}, more...)
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	cmp.Or(k.logger, slog.Default()).LogAttrs(ctx, level, message, attrs...)
}

// keptAttr tells the reader of the log how long there is to look an unknown outcome up.
func keptAttr(untilSettled bool, expires time.Time) slog.Attr {
	if untilSettled {
		return slog.String("kept", "until it is settled or released")
	}
	return slog.String("kept", "until "+expires.UTC().Format(time.RFC3339)+", when it expires and a repeat runs again")
}
