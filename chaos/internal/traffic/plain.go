package traffic

import (
	"context"
	"math/rand/v2"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Small pages make a scan cross nodes, faults and splits by its page token.
const scanPageItems = 25

// plainGRPC makes unary calls to any node, as a caller in another language would.
type plainGRPC struct {
	addresses func() []string
	conns     *proxy.Conns
	random    *rand.Rand
}

// pick prefers a node that is connected, as a load balancer does. Otherwise a node
// that is down would fill the history with unknown outcomes.
func (p *plainGRPC) pick() (conn *grpc.ClientConn) {
	addresses := p.addresses()
	for _, i := range p.random.Perm(len(addresses)) {
		if conn = p.conns.To(addresses[i]); conn.GetState() == connectivity.Ready {
			break
		}
		conn.Connect()
	}
	return conn
}

func addressOf(conn *grpc.ClientConn) string {
	return strings.TrimPrefix(conn.Target(), rpc.Target(""))
}

func named(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpc.ClientHeader, plainCaller)
}

func (p *plainGRPC) send(ctx context.Context, call *history.Call) {
	conn := p.pick()
	reply, err := p.call(named(ctx), pb.NewKVClient(conn), call.Request)
	if reply.Outcome = history.Done; err != nil {
		reply = grpcFailure(err)
	}
	call.Via, call.Reply = "grpc "+addressOf(conn), reply
}

func (p *plainGRPC) call(ctx context.Context, kv pb.KVClient, r history.Request) (history.Reply, error) {
	if r.ByScan || r.Kind == history.Scan {
		return p.scan(ctx, kv, r)
	}
	if r.Kind == history.Txn {
		txn, err := kv.Txn(ctx, &pb.TxnRequest{Tenant: r.Tenant, Calls: slicex.Map(r.Calls, callOf), RequestId: r.RequestID})
		return history.Reply{Results: slicex.Map(txn.GetResults(), replyOf)}, err
	}
	switch call := callOf(r); r.Kind {
	case history.Put:
		put, err := kv.Put(ctx, call.GetPut())
		return history.Reply{Version: history.Version(put.GetVersion())}, err
	case history.Delete:
		del, err := kv.Delete(ctx, call.GetDelete())
		return history.Reply{Found: del.GetDeleted()}, err
	case history.Expire:
		expire, err := kv.Expire(ctx, call.GetExpire())
		return history.Reply{Found: expire.GetFound()}, err
	case history.Increment:
		increment, err := kv.Increment(ctx, call.GetIncrement())
		return history.Reply{Number: increment.GetValue()}, err
	case history.Add:
		_, err := kv.Add(ctx, call.GetAdd())
		return history.Reply{}, err
	default:
		get, err := kv.Get(ctx, call.GetGet())
		return replyOf(&pb.CallResult{Response: &pb.CallResult_Get{Get: get}}), err
	}
}

func (p *plainGRPC) scan(ctx context.Context, kv pb.KVClient, r history.Request) (history.Reply, error) {
	var reply history.Reply
	request := &pb.ScanRequest{Tenant: r.Tenant, Start: []byte(r.Key), End: []byte(scanEnd(r)), Reverse: r.Reverse, KeysOnly: r.Workload != history.Twin && !r.ByScan, Limit: scanPageItems}
	for {
		page, err := kv.Scan(ctx, request)
		for _, item := range page.GetItems() {
			addScanned(&reply, r, string(item.GetKey()), item.GetValue(), history.Version(item.GetVersion()))
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return reply, err
		}
		kv = pb.NewKVClient(p.pick())
	}
}
