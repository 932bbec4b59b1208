// Package policyfile loads policies and routes from a YAML or JSON file.
//
//	version: 1
//	downstreams:
//	  payments:
//	    preset: stripe
//	    routes:
//	      - host: api.stripe.com
//	    retry: {maxAttempts: 5}
//	    timeout: {attempt: 2s}
//
// A downstream starts from its preset, if it has one, and may set any field of
// [policy.Policy], spelled with a small first letter. A duration has a unit, or
// is the word forever.
//
// A file loads whole or not at all, and every policy and route that it returns
// is valid. Nothing is ignored or guessed: an unknown or repeated field, or a bad
// value, is an error that gives the file, the line and the field. A file may hold
// 1 MiB.
//
// The package does not watch files or expand variables. To apply a change, load
// the file again and hand the result to the transport.
package policyfile
