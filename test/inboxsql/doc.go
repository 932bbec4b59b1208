// Package inboxsql tests the inbox's SQL store on real drivers.
package inboxsql
