// Package temporalsaga runs sagas on Temporal, so that they outlive any one
// machine. It is a module of its own, because Temporal's SDK is large.
//
// Each saga is a workflow that holds a [saga.State], and each move is an activity
// that Temporal never retries. If a worker dies during one, its operation is
// Unknown, and is settled by its inquiry, its key or a person. A halted saga
// waits, for as long as it takes, for a signal named "resolve".
//
// The workflow calls nothing of the definition, so steps can change without
// workflow versioning. Do not reset a saga's workflow: it would forget the steps
// since that point, and run them again.
package temporalsaga
