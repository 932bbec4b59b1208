package inboxsql_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// noteCommits keeps the setting under which each new owner's claim commits.
const noteCommits = `CREATE TABLE commits (setting TEXT);
	CREATE FUNCTION note_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF NEW.owner IS DISTINCT FROM OLD.owner THEN INSERT INTO commits VALUES (current_setting('synchronous_commit')); END IF;
		RETURN NULL;
	END $$;
	CREATE CONSTRAINT TRIGGER note_commit AFTER INSERT OR UPDATE ON saferetry_inbox
		DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_commit()`

func TestClaimIsOnDiskBeforeWorkThatNothingRollsBack(t *testing.T) {
	for _, c := range []struct {
		pgx, leased bool
		set, want   string
	}{
		{true, true, "off", "local"},
		{false, true, "off", "local"},
		{true, true, "remote_apply", "remote_apply"},
		{true, false, "off", "off"},
	} {
		d := testdb.PostgreSQL(t)
		d.DSN += "&synchronous_commit=" + c.set
		synctest.Test(t, func(t *testing.T) {
			db := d.Open(t)
			db.SetMaxOpenConns(1)
			var store inbox.Store
			switch {
			case !c.pgx:
				store = newStore(t, d, db, sqlstore.WithoutTransaction())
			case c.leased:
				store = newPgxStore(t, d.Pool(t), pgxstore.WithoutTransaction())
			default:
				store = newPgxStore(t, d.Pool(t))
			}
			exec(t, db, noteCommits)
			h := wrap(t, store, func(http.ResponseWriter, *http.Request) {}, inbox.WithRetention(time.Minute), inbox.WithRerunAbandoned())

			want(t, post(h, "k", ""), 200, false)
			time.Sleep(2 * time.Minute)
			want(t, post(h, "k", ""), 200, false) // in place of an expired record
			exec(t, db, "UPDATE saferetry_inbox SET state = 'claimed', lease_until = 0")
			want(t, post(h, "k", ""), 200, false) // in place of an abandoned one

			if n := count(t, db, "SELECT count(*) FROM commits WHERE setting = $1", c.want); n != 3 {
				t.Errorf("%+v: %d of 3 claims committed under the wanted setting", c, n)
			}
			if count(t, db, "SELECT count(*) WHERE current_setting('synchronous_commit') = $1", c.set) != 1 {
				t.Errorf("%+v: the connection's setting has changed", c)
			}
		})
	}
}
