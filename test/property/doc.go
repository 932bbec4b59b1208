// Package property draws whole scenarios (a policy, an order of layers, a
// request, a downstream, its faults and an impatient caller), runs each through
// net/http on a fake clock, and checks the downstream's ledger.
//
// The seed is fixed and the run is short. For a longer or another one:
//
//	go test ./property -v -rapid.checks=200000 -rapid.seed=0
package property
