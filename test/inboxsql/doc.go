// Package inboxsql tests the inbox's SQL stores on real drivers.
package inboxsql
