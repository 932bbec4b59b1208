// Package inboxkill tests the inbox in real server processes that are killed
// with SIGKILL. Each server is the test binary, started again in another role.
package inboxkill
