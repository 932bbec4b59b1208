// Package outbox tests the outbox on SQLite and PostgreSQL, against real servers,
// and measures it beside a bare River job.
package outbox
