// Package sqlstore keeps an inbox's records in SQLite, PostgreSQL or MySQL, beside
// the data that its handlers change.
//
// The handler gets a transaction from [Tx]. What it writes there commits together
// with the record of the key, or not at all, and a unique constraint settles a
// race between duplicates. So a sender that retries gets exactly one effect,
// however many processes serve it and whenever they die.
//
// The guarantee covers only what is written in that transaction. For an effect
// elsewhere, write an outbox row in it, or use [WithoutTransaction].
//
// The package imports no driver. It is tested with modernc.org/sqlite, the SQLite
// drivers of mattn and ncruces, github.com/jackc/pgx/v5/stdlib and
// github.com/go-sql-driver/mysql. It starts nothing in the background: run
// [Store.KeepPurging] to delete expired records.
package sqlstore
