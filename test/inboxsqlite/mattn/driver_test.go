//go:build cgo

package mattn_test

import (
	"testing"

	_ "github.com/mattn/go-sqlite3"

	"github.com/saferetry/saferetry/test/inboxsqlite"
)

func TestStoreOnMattnsDriver(t *testing.T) {
	inboxsqlite.Run(t, "_journal_mode=WAL&_busy_timeout=10000")
}
