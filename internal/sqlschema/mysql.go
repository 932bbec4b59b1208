package sqlschema

import (
	"context"
	"database/sql"
	"errors"
)

// upgradeMySQL holds a lock of the session, because MySQL commits each change to a
// table by itself. A step may be cut off halfway, so its statements for MySQL must be
// safe to run again.
func (s Schema) upgradeMySQL(ctx context.Context, conn *sql.Conn) error {
	var locked sql.NullBool
	if err := conn.QueryRowContext(ctx, "SELECT get_lock(?, ?)", s.Name, int(lockPatience.Seconds())).Scan(&locked); err != nil {
		return err
	}
	if !locked.Bool {
		return errors.New("another process has been changing the tables for too long; try again")
	}
	defer func() {
		// It fails only if the session has ended, which releases the lock too.
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), "DO release_lock(?)", s.Name)
	}()
	if _, err := conn.ExecContext(ctx, s.versionTable()); err != nil {
		return err
	}
	version, err := s.version(ctx, conn, MySQL)
	if err != nil {
		return err
	}
	// If autocommit is off, the next holder of the lock would not see the new version.
	return execute(ctx, conn, append(s.statements(MySQL, version), "COMMIT"))
}
