// Package pgxstore keeps an inbox's records in PostgreSQL, through pgx's own pool.
//
// The handler gets a [pgx.Tx] from [Tx], which serves sqlc's generated code and nested
// transactions. What it writes there commits together with the record of the key, or
// not at all. The inbox's statements travel with BEGIN and COMMIT, so a request makes no
// more round trips than it would in a transaction of its own.
//
// The table is that of package sqlstore. A service can change from one to the other, or
// run both at once, and keep its records.
//
// The package starts nothing in the background: run [Store.KeepPurging] to delete
// expired records.
package pgxstore
