package traffic

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/wire"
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
			if conn, err = grpc.NewClient("passthrough:///"+addresses[i], append(wire.DialOptions(), grpc.WithContextDialer(p.dial))...); err != nil {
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

func (p *plainGRPC) send(ctx context.Context, call *history.Call) {
	conn, err := p.pick()
	if err == nil {
		call.Via = "grpc " + conn.Target()[len("passthrough:///"):]
		call.Reply, err = p.call(ctx, pb.NewKVClient(conn), call.Request)
	}
	call.Reply.Outcome = history.Done
	if err != nil {
		call.Reply = grpcFailure(call.Request, err)
	}
}

func (p *plainGRPC) call(ctx context.Context, kv pb.KVClient, r history.Request) (history.Reply, error) {
	key := []byte(r.Key)
	if r.ByScan {
		return p.scan(ctx, kv, r)
	}
	switch r.Kind {
	case history.Get:
		got, err := kv.Get(ctx, &pb.GetRequest{Tenant: r.Tenant, Key: key, MaxStaleness: optional(r.MaxStaleness)})
		return history.Reply{Found: got.GetFound(), Value: string(got.GetValue()), Version: got.GetVersion(), Expires: got.GetExpireTime() != nil, Age: got.GetAge().AsDuration()}, err
	case history.Put:
		got, err := kv.Put(ctx, &pb.PutRequest{Tenant: r.Tenant, Key: key, Value: valueOf(r), Ttl: optional(r.TTL), IfVersion: r.IfVersion, RequestId: r.RequestID})
		return history.Reply{Version: got.GetVersion()}, err
	case history.Delete:
		got, err := kv.Delete(ctx, &pb.DeleteRequest{Tenant: r.Tenant, Key: key, IfVersion: r.IfVersion, RequestId: r.RequestID})
		return history.Reply{Found: got.GetDeleted()}, err
	case history.Expire:
		got, err := kv.Expire(ctx, &pb.ExpireRequest{Tenant: r.Tenant, Key: key, Ttl: optional(r.TTL), RequestId: r.RequestID})
		return history.Reply{Found: got.GetFound()}, err
	case history.Increment:
		got, err := kv.Increment(ctx, &pb.IncrementRequest{Tenant: r.Tenant, Key: key, Delta: r.Delta, Max: r.Max, RequestId: r.RequestID})
		return history.Reply{Number: got.GetValue()}, err
	case history.Add:
		_, err := kv.Add(ctx, &pb.AddRequest{Tenant: r.Tenant, Key: key, Delta: r.Delta, RequestId: r.RequestID})
		return history.Reply{}, err
	default:
		return p.scan(ctx, kv, r)
	}
}

func (p *plainGRPC) scan(ctx context.Context, kv pb.KVClient, r history.Request) (history.Reply, error) {
	var reply history.Reply
	request := &pb.ScanRequest{Tenant: r.Tenant, Start: []byte(r.Key), End: []byte(r.EndKey), Reverse: r.Reverse, KeysOnly: true, Limit: scanPageItems}
	if r.ByScan {
		request.End, request.KeysOnly = []byte(r.Key+"\x00"), false
	}
	for {
		page, err := kv.Scan(ctx, request)
		for _, item := range page.GetItems() {
			reply.Keys = append(reply.Keys, string(item.GetKey()))
			if r.ByScan {
				reply.Found, reply.Value, reply.Version = true, string(item.GetValue()), item.GetVersion()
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

func optional(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// grpcFailure believes just the codes that the API says mean "not applied".
func grpcFailure(r history.Request, err error) history.Reply {
	reply := history.Reply{Outcome: history.Refused, Error: err.Error()}
	switch code := status.Code(err); {
	case code == codes.FailedPrecondition && r.IfVersion != nil:
		reply.Reason = history.VersionMismatch
	case code == codes.FailedPrecondition:
		reply.Reason = history.NotANumber
	case code == codes.OutOfRange:
		reply.Reason = history.OutOfRange
	case code == codes.ResourceExhausted:
		reply.Reason = history.Unavailable
	case code == codes.InvalidArgument || code == codes.Unauthenticated || code == codes.PermissionDenied:
		reply.Reason = history.Invalid
	default:
		reply.Outcome = history.Unknown
	}
	return reply
}
