//go:build cgo

package main

// runtimeShare is the part of --memory that the Go runtime may use. With cgo, the
// storage engine's 40% lies outside it.
const runtimeShare = 0.45
