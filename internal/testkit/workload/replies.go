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

// refused reports whether a call was turned away for want of room or given up, and so not applied.
func refused(err error) bool {
	return errors.Is(err, client.ErrThrottled) || errors.Is(err, ErrGaveUp) || status.Code(err) == codes.ResourceExhausted
}

// replyCounts counts what nodes tell a client and the client keeps from its callers. The Go
// client retries a refusal, and follows a hint, by itself.
type replyCounts struct{ refusals, hints atomic.Int64 }

func (r *replyCounts) replies() *replyCounts { return r }

// Replies is what nodes have told some clients since these were opened.
type Replies struct {
	// Refusals counts the attempts that were refused, even if a retry then succeeded.
	Refusals int64
	// RemedyHints counts the replies that said that their key is spread or funnelled.
	RemedyHints int64
}

// Replies adds up the counts of those clients that talk to Heatsink.
func (c Clients) Replies() (total Replies) {
	for _, store := range c {
		if counting, ok := store.(interface{ replies() *replyCounts }); ok {
			total.Refusals += counting.replies().refusals.Load()
			total.RemedyHints += counting.replies().hints.Load()
		}
	}
	return total
}

func (r *replyCounts) watchStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, err
	}
	return watchedStream{stream, r}, nil
}

type watchedStream struct {
	grpc.ClientStream
	count *replyCounts
}

func (s watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if response, ok := message.(*pb.StreamResponse); ok && err == nil {
		for _, result := range response.Results {
			if result.Code == pb.Code_CODE_THROTTLED || result.Code == pb.Code_CODE_BUSY {
				s.count.refusals.Add(1)
			}
			if result.Hint.GetSpreadKey() || result.Hint.GetFunnel() {
				s.count.hints.Add(1)
			}
		}
	}
	return err
}
