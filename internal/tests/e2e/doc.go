// Package e2e tests real kvd and kvctl processes. Its tests are slow, and
// some need more than Go, so they run only when asked for:
//
//	go test -tags system ./internal/tests/e2e
package e2e
