// Package ledger is what "sqlc generate" makes of the SQL files beside it.
package ledger
