// Package proto holds the .proto files. The Go code of the public API is in
// heatsink/v1 beside them; that of the peer and disk messages is internal. The
// files under google are copies for other languages, and get no Go code.
package proto

//go:generate go -C ../internal/tools run ./protogen
