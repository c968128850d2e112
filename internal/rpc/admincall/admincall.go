// Package admincall passes a call of the Admin service around as a value. kvctl, the chaos
// harness and the test cluster each have one function that picks a node, sets a timeout and
// handles errors, and they give it the method to call.
package admincall

import (
	"context"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Method is a method expression of the Admin client, such as pb.AdminClient.Status.
type Method[Request, Response any] = func(pb.AdminClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// Collected turns a streaming method into one that returns all messages of the stream.
func Collected[Request, Message any](method Method[Request, grpc.ServerStreamingClient[Message]]) Method[Request, []*Message] {
	return func(admin pb.AdminClient, ctx context.Context, request Request, options ...grpc.CallOption) ([]*Message, error) {
		return streams.Collect(method(admin, ctx, request, options...))
	}
}
