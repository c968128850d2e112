// Package streams reads the replies of a gRPC call that sends many. It keeps them all in
// memory, so it is only for streams that are known to be short.
package streams

import (
	"errors"
	"io"

	"google.golang.org/grpc"
)

// Collect reads a stream to its end, given what the call that opened it returned. With an
// error, it returns what came before that.
func Collect[T any](stream grpc.ServerStreamingClient[T], err error) ([]*T, error) {
	var all []*T
	for err == nil {
		var next *T
		if next, err = stream.Recv(); err == nil {
			all = append(all, next)
		}
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return all, err
}
