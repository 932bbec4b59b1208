// Package sdk tests real API clients above the chain, against mocks of their
// servers. The recipes in docs/vendors.md are taken from these tests.
package sdk
