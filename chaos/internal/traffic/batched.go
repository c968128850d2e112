package traffic

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// gatherFor is how long a batch waits for more calls.
const gatherFor = 15 * time.Millisecond

// batched sends the calls that come close together as one Batch, whatever their tenants.
type batched struct {
	plain *plainGRPC

	mu   sync.Mutex
	open *batch
}

type batch struct {
	calls []*history.Call
	done  chan struct{}
}

// send adds a call to the open batch. The first caller of a batch waits for others, and then sends
// it for all.
func (b *batched) send(ctx context.Context, call *history.Call) {
	if call.Request.Kind == history.Scan || call.Request.ByScan || call.Request.Kind == history.Txn {
		b.plain.send(ctx, call)
		return
	}
	b.mu.Lock()
	first := b.open == nil
	if first {
		b.open = &batch{done: make(chan struct{})}
	}
	own := b.open
	own.calls = append(own.calls, call)
	b.mu.Unlock()
	if first {
		time.Sleep(gatherFor)
		b.mu.Lock()
		b.open = nil
		b.mu.Unlock()
		b.sendAll(ctx, own.calls)
		close(own.done)
	}
	<-own.done
}

func (b *batched) sendAll(ctx context.Context, calls []*history.Call) {
	request := &pb.BatchRequest{Tenant: calls[0].Request.Tenant}
	for _, call := range calls {
		r := call.Request
		if r.Tenant == request.Tenant {
			r.Tenant = ""
		}
		request.Calls = append(request.Calls, callOf(r))
	}
	conn := b.plain.pick()
	response, err := pb.NewKVClient(conn).Batch(named(ctx), request)
	for i, call := range calls {
		switch call.Via = "batch " + addressOf(conn); {
		case err != nil:
			call.Reply = grpcFailure(err)
		case len(response.Results) != len(calls):
			call.Reply = history.Reply{Outcome: history.Refused, Reason: history.Invalid, Error: "a batch got more or fewer results than it had calls"}
		case response.Results[i].GetStatus() != nil:
			call.Reply = grpcFailure(status.ErrorProto(response.Results[i].GetStatus()))
		default:
			call.Reply = replyOf(response.Results[i])
		}
	}
}
