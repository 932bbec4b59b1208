package ncruces_test

import (
	"testing"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/saferetry/saferetry/test/inboxsqlite"
)

func TestStoreOnNcrucessDriver(t *testing.T) {
	inboxsqlite.Run(t, "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
}
