//go:build !cgo

package main

// runtimeShare is the part of --memory that the Go runtime may use. Without cgo,
// that includes the storage engine's caches.
const runtimeShare = 0.85
