// Package sagasql tests sqlsaga on SQLite and PostgreSQL, with real sockets and
// with processes that are really killed.
package sagasql
