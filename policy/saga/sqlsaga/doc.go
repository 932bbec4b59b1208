// Package sqlsaga keeps sagas in SQLite or PostgreSQL, so that they survive the
// process that runs them.
//
// Before each run of a step, the saga is stored as if that run had been cut off.
// So after a crash the step is Unknown, and is settled by its inquiry, its key or
// a person. Each write is a compare-and-swap, and a stored run is left alone until
// its timeout has passed, so any number of processes may share the table.
//
// The guarantee needs a database that loses no commit. The package imports no
// driver; it is tested with modernc.org/sqlite and github.com/jackc/pgx/v5/stdlib.
// It starts nothing in the background: run [Runner.Work] in a goroutine, and call
// [Runner.Purge] from time to time to free space.
package sqlsaga
