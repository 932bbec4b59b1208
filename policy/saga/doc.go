// Package saga runs steps that belong together, and undoes the finished ones if
// a later one fails. It never undoes anything on a guess.
//
// Each action and each undo of a [Step] is an operation, with a key derived from
// the saga's name, its id and the step's name. Its outcome decides what follows:
//
//   - Succeeded: go on.
//   - Transient: try again within the step's attempts and time, then compensate.
//   - Permanent: compensate, which undoes the finished steps in reverse order.
//   - Unknown: ask the step's inquiry, repeat the step if it is keyed, and
//     otherwise halt until a person gives a [Resolution].
//
// So a saga ends [Completed] or [Compensated], or waits [Halted], and applies no
// operation twice, provided that each step's policy, inquiry and Settle time tell
// the truth about its downstream.
//
// [Saga.Run] keeps its progress in memory. Surviving a crash is the job of a
// driver, which stores a [State]: sqlsaga in SQLite or PostgreSQL, temporalsaga
// in Temporal. Sagas are not isolated: others can see a step that is later undone.
package saga
