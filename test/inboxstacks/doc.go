// Package inboxstacks tests the inbox behind real frameworks, RPC libraries and webhook
// senders' libraries. It holds the recipes of docs/inbox-frameworks.md and docs/webhooks.md.
package inboxstacks
