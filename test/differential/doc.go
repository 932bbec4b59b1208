// Package differential sends the same requests through a plain client and through
// the chain, to go-httpbin and through a faulty relay. Whatever the plain client
// completes, the chain must complete with the same result. The differences that
// are meant are those in docs/net-http.md.
package differential
