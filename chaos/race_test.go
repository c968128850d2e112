//go:build race

package chaos

// The race detector, and the checks that it turns on in Pebble, make nodes so slow
// that the usual traffic would overload them.
const slowdown = 5
