// Package integration holds the tests that need a database driver, a vendor's
// SDK or another heavy dependency. It is a module of its own so that none of
// those reaches a user's go.mod.
package integration
