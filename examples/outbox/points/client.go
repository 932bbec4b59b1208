package points

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// safeFor is how long a message may be repeated: well within the 24 hours for
// which the service remembers its key.
const safeFor = 12 * time.Hour

// ErrTooOld means that a message was not sent, because a repeat might count twice.
var ErrTooOld = errors.New("the points service may have forgotten this message; look it up there")

// Client calls the service through the chain.
type Client struct {
	URL  string
	HTTP *http.Client
}

// NewClient returns a client for the service at url.
func NewClient(url string) *Client {
	return &Client{URL: url, HTTP: &http.Client{Transport: transport.MustNew(policy.Keyed())}}
}

// Deliver sends an [Award] that was stored as JSON at the given time. If it fails,
// [Final] says whether to try again later.
func (c *Client) Deliver(ctx context.Context, key string, award []byte, stored time.Time) error {
	if time.Since(stored) > safeFor {
		return ErrTooOld
	}
	// A relay that was killed may have sent it already, so it starts in doubt.
	ctx, op := policy.Resume(ctx, key)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+"/points", bytes.NewReader(award))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.HTTP.Do(req)
	if err == nil {
		resp.Body.Close()
	}
	return op.Report(err).Err()
}

// Final reports whether an error of [Client.Deliver] is for a person to look at.
func Final(err error) bool {
	return errors.Is(err, ErrTooOld) || policy.OutcomeOf(err) == policy.Permanent
}
