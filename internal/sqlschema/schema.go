package sqlschema

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"
)

// ErrNewer means that a later release has migrated the database.
var ErrNewer = errors.New("the schema is newer than this program")

// How long Migrate tries for SQLite's write lock, and how often.
const (
	lockPatience = 30 * time.Second
	lockPause    = 10 * time.Millisecond
)

// Schema is the history of one store's tables.
type Schema struct {
	// Name is an SQL identifier. The table <Name>_version lists the versions
	// that have been applied.
	Name string

	// Steps[i] leads from version i to version i+1. A released step never changes.
	Steps []Step
}

// Step gives one version's statements for each dialect, without semicolons.
type Step map[Dialect][]string

// Check returns an error unless the schema has statements for d.
func (s Schema) Check(d Dialect) error {
	if len(s.Steps) == 0 || s.Steps[0][MySQL] == nil {
		return d.Check()
	}
	if d != MySQL && d.Check() != nil {
		return fmt.Errorf("dialect is %q, want %q, %q or %q", string(d), SQLite, PostgreSQL, MySQL)
	}
	return nil
}

// SQL returns a script that takes an empty database to the latest version.
// Migrate finds nothing to do after it.
func (s Schema) SQL(d Dialect) string {
	return strings.Join(append([]string{s.versionTable()}, s.statements(d, 0)...), ";\n\n") + ";\n"
}

// Migrate brings db to the latest version in one transaction, or returns an
// error that matches ErrNewer. Any number of processes may call it at once. If
// db is up to date it only reads, and so needs no right to create tables.
func (s Schema) Migrate(ctx context.Context, db *sql.DB, d Dialect) error {
	if err := s.Check(d); err != nil {
		return err
	}
	// SQLite's busy timeout may be unset, and does not cover a new connection
	// that races another to turn on write-ahead logging.
	giveUp := time.Now().Add(lockPatience)
	err := s.migrate(ctx, db, d)
	for Busy(err) && time.Now().Before(giveUp) {
		time.Sleep(lockPause)
		err = s.migrate(ctx, db, d)
	}
	if err != nil {
		return fmt.Errorf("preparing schema %s on %s: %w", s.Name, d, err)
	}
	return nil
}

func (s Schema) migrate(ctx context.Context, db *sql.DB, d Dialect) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if version, err := s.version(ctx, conn, d); err != nil || version == len(s.Steps) {
		return err
	}
	if err = s.upgrade(ctx, conn, d); err != nil {
		// It fails only if there is no transaction left to end.
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
	}
	return err
}

// upgrade reads the version again under a lock, because another process may
// have got there first. It spells out BEGIN, as database/sql has no way to ask
// for SQLite's write lock.
func (s Schema) upgrade(ctx context.Context, conn *sql.Conn, d Dialect) error {
	if d == MySQL {
		return s.upgradeMySQL(ctx, conn)
	}
	begin := []string{"BEGIN IMMEDIATE"}
	if d == PostgreSQL {
		begin = []string{
			"BEGIN ISOLATION LEVEL READ COMMITTED",
			fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", crc32.ChecksumIEEE([]byte(s.Name))),
		}
	}
	if err := execute(ctx, conn, append(begin, s.versionTable())); err != nil {
		return err
	}
	version, err := s.version(ctx, conn, d)
	if err != nil {
		return err
	}
	return execute(ctx, conn, append(s.statements(d, version), "COMMIT"))
}

// version returns 0 for a database without our tables.
func (s Schema) version(ctx context.Context, conn *sql.Conn, d Dialect) (int, error) {
	query := "SELECT count(*) > 0 FROM sqlite_master WHERE name = ?1"
	switch d {
	case PostgreSQL:
		query = "SELECT to_regclass($1) IS NOT NULL"
	case MySQL:
		query = "SELECT count(*) > 0 FROM information_schema.tables WHERE table_schema = database() AND table_name = ?"
	}
	var exists bool
	if err := conn.QueryRowContext(ctx, query, s.Name+"_version").Scan(&exists); err != nil || !exists {
		return 0, err
	}
	var version int
	query = "SELECT coalesce(max(version), 0) FROM " + s.Name + "_version WHERE version > 0"
	if err := conn.QueryRowContext(ctx, query).Scan(&version); err != nil {
		return 0, err
	}
	if version > len(s.Steps) {
		return 0, fmt.Errorf("%w: the database is at version %d, and this release knows up to %d; upgrade saferetry",
			ErrNewer, version, len(s.Steps))
	}
	return version, nil
}

func (s Schema) versionTable() string {
	return "CREATE TABLE IF NOT EXISTS " + s.Name + "_version (version INTEGER PRIMARY KEY)"
}

// statements lead from the given version to the latest.
func (s Schema) statements(d Dialect, from int) []string {
	var all []string
	for i := from; i < len(s.Steps); i++ {
		all = append(all, s.Steps[i][d]...)
		all = append(all, fmt.Sprintf("INSERT INTO %s_version (version) VALUES (%d)", s.Name, i+1))
	}
	return all
}

func execute(ctx context.Context, conn *sql.Conn, statements []string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
