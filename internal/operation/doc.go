// Package operation holds what clients and nodes must agree on about one read or write, beyond
// the .proto files: the limits of the API, how an operation is checked and addressed, and what
// its result means. It does no I/O.
package operation
