package workload

import (
	"context"
	"errors"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// refused reports whether a call was turned away for want of room, and so not applied.
func refused(err error) bool {
	return errors.Is(err, client.ErrThrottled) || status.Code(err) == codes.ResourceExhausted
}

// refusalCount watches a client's connections, because the Go client retries a refusal
// and its caller may never hear of it.
type refusalCount struct{ attempts atomic.Int64 }

// RefusedAttempts returns how many refusals nodes have sent to this client.
func (r *refusalCount) RefusedAttempts() int64 { return r.attempts.Load() }

func (r *refusalCount) watchStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, err
	}
	return watchedStream{stream, r}, nil
}

type watchedStream struct {
	grpc.ClientStream
	count *refusalCount
}

func (s watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if response, ok := message.(*pb.StreamResponse); ok && err == nil {
		for _, result := range response.Results {
			if result.Code == pb.Code_CODE_THROTTLED || result.Code == pb.Code_CODE_BUSY {
				s.count.attempts.Add(1)
			}
		}
	}
	return err
}
