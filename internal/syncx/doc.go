// Package syncx has small helpers that start, pace, wake and stop goroutines. It knows nothing of keys,
// partitions or nodes.
package syncx
