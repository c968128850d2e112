//go:build !race

package chaos

const slowdown = 1
