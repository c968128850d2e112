package traffic

import (
	"context"
	"math/rand/v2"
	"net"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Small pages make a scan cross nodes, faults and splits by its page token.
const scanPageItems = 25

// plainGRPC makes unary calls to any node, as a caller in another language would.
type plainGRPC struct {
	addresses func() []string
	dial      func(context.Context, string) (net.Conn, error)
	random    *rand.Rand

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

// pick prefers a node that is connected, as a load balancer does. Otherwise a node
// that is down would fill the history with unknown outcomes.
func (p *plainGRPC) pick() (*grpc.ClientConn, error) {
	addresses := p.addresses()
	p.mu.Lock()
	defer p.mu.Unlock()
	var conn *grpc.ClientConn
	for _, i := range p.random.Perm(len(addresses)) {
		if conn = p.conns[addresses[i]]; conn == nil {
			var err error
			if conn, err = grpc.NewClient(rpc.Target(addresses[i]), append(rpc.DialOptions(), grpc.WithContextDialer(p.dial))...); err != nil {
				return nil, err
			}
			p.conns[addresses[i]] = conn
		}
		if conn.GetState() == connectivity.Ready {
			break
		}
		conn.Connect()
	}
	return conn, nil
}

func (p *plainGRPC) close() {
	for _, conn := range p.conns {
		_ = conn.Close()
	}
}

func addressOf(conn *grpc.ClientConn) string {
	return strings.TrimPrefix(conn.Target(), rpc.Target(""))
}

func named(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpc.ClientHeader, plainCaller)
}

func (p *plainGRPC) send(ctx context.Context, call *history.Call) {
	conn, err := p.pick()
	if err == nil {
		call.Via = "grpc " + addressOf(conn)
		call.Reply, err = p.call(named(ctx), pb.NewKVClient(conn), call.Request)
	}
	call.Reply.Outcome = history.Done
	if err != nil {
		call.Reply = grpcFailure(call.Request, err)
	}
}

func (p *plainGRPC) call(ctx context.Context, kv pb.KVClient, r history.Request) (history.Reply, error) {
	if r.ByScan || r.Kind == history.Scan {
		return p.scan(ctx, kv, r)
	}
	var result pb.CallResult
	var err error
	switch call := callOf(r); r.Kind {
	case history.Put:
		put := &pb.CallResult_Put{}
		put.Put, err = kv.Put(ctx, call.GetPut())
		result.Response = put
	case history.Delete:
		del := &pb.CallResult_Delete{}
		del.Delete, err = kv.Delete(ctx, call.GetDelete())
		result.Response = del
	case history.Expire:
		expire := &pb.CallResult_Expire{}
		expire.Expire, err = kv.Expire(ctx, call.GetExpire())
		result.Response = expire
	case history.Increment:
		increment := &pb.CallResult_Increment{}
		increment.Increment, err = kv.Increment(ctx, call.GetIncrement())
		result.Response = increment
	case history.Add:
		_, err = kv.Add(ctx, call.GetAdd())
	default:
		get := &pb.CallResult_Get{}
		get.Get, err = kv.Get(ctx, call.GetGet())
		result.Response = get
	}
	return replyOf(&result), err
}

func (p *plainGRPC) scan(ctx context.Context, kv pb.KVClient, r history.Request) (history.Reply, error) {
	var reply history.Reply
	request := &pb.ScanRequest{Tenant: r.Tenant, Start: []byte(r.Key), End: []byte(r.EndKey), Reverse: r.Reverse, KeysOnly: r.Workload != history.Twin, Limit: scanPageItems}
	if r.ByScan {
		request.End, request.KeysOnly = []byte(r.Key+"\x00"), false
	}
	for {
		page, err := kv.Scan(ctx, request)
		for _, item := range page.GetItems() {
			reply.Keys = append(reply.Keys, string(item.GetKey()))
			if r.Workload == history.Twin {
				reply.Values = append(reply.Values, string(item.GetValue()))
			}
			if r.ByScan {
				reply.Found, reply.Value, reply.Version = true, string(item.GetValue()), history.Version(item.GetVersion())
			}
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return reply, err
		}
		conn, err := p.pick()
		if err != nil {
			return reply, err
		}
		kv = pb.NewKVClient(conn)
	}
}
