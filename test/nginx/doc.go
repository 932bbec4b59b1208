// Package nginx tests the chain with a real nginx between it and a server that
// commits and then hangs or dies. nginx answers 502 or 504 whether or not the
// write was applied, so neither status may be read as a refusal.
//
// It also runs the manual's lines that make nginx and HAProxy say when they did
// not forward a request.
package nginx
