// Package integration holds only tests. Each tells one story on a whole cluster: of a
// remedy or a limit at work, or of a fault that stores like this one have had.
package integration
