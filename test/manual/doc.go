// Package manual holds the tests of the manual. Each Go snippet must be a run
// of lines of a test file, so that it compiles and runs, and each link to a
// file or a heading must lead somewhere.
package manual
