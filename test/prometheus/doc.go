// Package prometheus tests the manual's Prometheus recipe and its alert rules.
package prometheus
