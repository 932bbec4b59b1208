package testdb_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/test/testdb"
)

// notes returns a schema with a version for each statement.
func notes(statements ...string) sqlschema.Schema {
	schema := sqlschema.Schema{Name: "notes"}
	for _, s := range statements {
		schema.Steps = append(schema.Steps, sqlschema.Step{sqlschema.SQLite: {s}, sqlschema.PostgreSQL: {s}})
	}
	return schema
}

const (
	create = "CREATE TABLE notes (body TEXT)"
	seed   = "INSERT INTO notes VALUES ('first')"
)

func wantOneNote(t *testing.T, d testdb.Database) {
	t.Helper()
	var n int
	query := d.Dialect.Bind("SELECT count(*) FROM notes WHERE body = $2 AND body <> $1 AND body >= $2")
	if err := d.Open(t).QueryRow(query, "other", "first").Scan(&n); err != nil || n != 1 {
		t.Fatalf("%d notes, error %v; want 1", n, err)
	}
}

func TestSchemaCreatedFromManyPoolsAtOnceRunsEachStepOnce(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		d.DSN = strings.Replace(d.DSN, "busy_timeout(10000)", "busy_timeout(0)", 1)
		var wg sync.WaitGroup
		for range 8 {
			db := d.Open(t)
			wg.Go(func() {
				if err := notes(create, seed).Migrate(t.Context(), db, d.Dialect); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		wantOneNote(t, d)
	})
}

func TestSchemaUpgradesWhollyOrNotAtAllAndRefusesANewerOne(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		migrate := func(steps ...string) error { return notes(steps...).Migrate(t.Context(), db, d.Dialect) }
		if err := migrate(create); err != nil {
			t.Fatal(err)
		}
		if err := migrate(create, seed, "nonsense"); err == nil {
			t.Fatal("a broken step was accepted")
		}
		if err := migrate(create, seed); err != nil {
			t.Fatal(err)
		}
		wantOneNote(t, d)
		if err := migrate(create); !errors.Is(err, sqlschema.ErrNewer) {
			t.Fatalf("an older release got %v, want ErrNewer", err)
		}
	})
}

func TestSchemaScriptLeavesNothingToMigrate(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		db, schema := d.Open(t), notes(create, seed)
		if _, err := db.Exec(schema.SQL(d.Dialect)); err != nil {
			t.Fatal(err)
		}
		if err := schema.Migrate(t.Context(), db, d.Dialect); err != nil {
			t.Fatal(err)
		}
		wantOneNote(t, d)
		if err := schema.Migrate(t.Context(), db, "mysql"); err == nil || !strings.Contains(err.Error(), `"mysql"`) {
			t.Fatalf("an unknown dialect gave %v", err)
		}
	})
}
