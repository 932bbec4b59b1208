package testdb

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/internal/testenv"
)

// EachAndMySQL is [Each], and then the same on MariaDB and on MySQL.
func EachAndMySQL(t *testing.T, test func(t *testing.T, d Database)) {
	t.Helper()
	Each(t, test)
	EachMySQL(t, test)
}

// EachMySQL runs test as a subtest on a new database in MariaDB, and in MySQL.
func EachMySQL(t *testing.T, test func(t *testing.T, d Database)) {
	t.Helper()
	t.Run("mariadb", func(t *testing.T) { test(t, MariaDB(t)) })
	t.Run("mysql", func(t *testing.T) { test(t, MySQL(t)) })
}

// MariaDB returns a new database in the server that SAFERETRY_MARIADB names.
func MariaDB(tb testing.TB) Database { return newMySQL(tb, "SAFERETRY_MARIADB") }

// MySQL returns a new database in the server that SAFERETRY_MYSQL names.
func MySQL(tb testing.TB) Database { return newMySQL(tb, "SAFERETRY_MYSQL") }

// newMySQL returns a DSN that takes scripts. More settings can be added with "&".
func newMySQL(tb testing.TB, variable string) Database {
	tb.Helper()
	d := Database{Dialect: sqlschema.MySQL, Driver: "mysql", DSN: testenv.Address(tb, variable)}
	config, err := mysql.ParseDSN(d.DSN)
	if err != nil {
		tb.Fatalf("%s is not a DSN such as root@tcp(127.0.0.1:3306)/: %v", variable, err)
	}
	admin, name := d.Open(tb), "test_"+strings.ToLower(rand.Text())
	if _, err := admin.Exec("CREATE DATABASE " + name); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if _, err := admin.Exec("DROP DATABASE " + name); err != nil {
			tb.Error(err)
		}
	})
	config.DBName, config.MultiStatements = name, true
	d.DSN = config.FormatDSN()
	return d
}

// Bind rewrites a query whose placeholders are $1 and $2, each once and in that order.
func (d Database) Bind(query string) string {
	if d.Dialect == sqlschema.MySQL {
		return strings.NewReplacer("$1", "?", "$2", "?").Replace(query)
	}
	return query
}
