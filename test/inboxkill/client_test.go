//go:build unix

package inboxkill_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/test/testdb"
)

// answer is what a sender heard.
type answer struct {
	status   int
	replayed bool
	body     string
}

// sender does its own retrying, and ignores Retry-After, so as to press harder
// than our chain would.
type sender struct {
	client *http.Client
	header http.Header // added to each request
}

func newSender(t *testing.T) sender {
	base := &http.Transport{MaxIdleConnsPerHost: 64}
	t.Cleanup(base.CloseIdleConnections)
	return sender{client: &http.Client{Transport: base}}
}

// once sends an operation, whose name is both its key and its body.
func (s sender) once(ctx context.Context, to *server, operation, die string) (answer, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, to.url+"/effects", strings.NewReader(operation))
	if err != nil {
		return answer{}, err
	}
	r.GetBody = nil // or net/http may send it again by itself
	r.Header.Set("Idempotency-Key", operation)
	r.Header.Set(dieHeader, die)
	maps.Copy(r.Header, s.header)
	resp, err := s.client.Do(r)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header.Get("Idempotent-Replayed") == "true", string(body)}, err
}

// untilAnswered repeats an operation after a broken connection, a 409 or a 503.
func (s sender) untilAnswered(ctx context.Context, to *server, operation string) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		got, err := s.once(ctx, to, operation, "")
		if err == nil && got.status != http.StatusConflict && got.status != http.StatusServiceUnavailable {
			return got, nil
		}
		if ctx.Err() != nil {
			return got, fmt.Errorf("operation %s is stuck at %+v, %v: %w", operation, got, err, ctx.Err()) //nolint:errorlint // err may be nil
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func newLedger(t *testing.T, d testdb.Database) *sql.DB {
	db := d.Open(t)
	_, err := db.Exec(createEffects)
	must(t, err)
	return db
}

// effects returns the runs that have left an effect, by operation.
func effects(t *testing.T, db *sql.DB) map[string][]string {
	t.Helper()
	rows, err := db.Query("SELECT operation, run FROM effects")
	must(t, err)
	defer rows.Close()
	runs := map[string][]string{}
	for rows.Next() {
		var operation, run string
		must(t, rows.Scan(&operation, &run))
		runs[operation] = append(runs[operation], run)
	}
	must(t, rows.Err())
	return runs
}
