// Package traps pins the behaviour of net/http and of our dependencies that the
// chain relies on or guards against. A failure here means that an upgrade has
// changed one: read the code that the test names before changing the test.
package traps
