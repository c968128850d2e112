//go:build !linux

package main

// relaxTimers is for Linux only.
func relaxTimers() {}
