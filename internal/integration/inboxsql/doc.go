// Package inboxsql tests the inbox's SQL store on real drivers, and in real
// processes that are killed.
package inboxsql
