package ingress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// With this much memory, the budgets are 256 calls, 1 MiB of requests and 512 KiB of replies.
const testMemoryBytes = 8 << 20

// rig is a server with a stand-in for the data path.
type rig struct {
	pb.UnimplementedKVServer
	pb.UnimplementedRoutingServer
	t       *testing.T
	address string
	data    *budget
	// Each put waits until finishPuts is closed.
	finishPuts chan struct{}
	gets       atomic.Int64
}

type admitAll struct{}

func (admitAll) Credentials() credentials.TransportCredentials { return insecure.NewCredentials() }

func (admitAll) Admit(ctx context.Context, _ string) (context.Context, error) { return ctx, nil }

func (admitAll) Stream(server any, stream grpc.ServerStream, handle grpc.StreamHandler) error {
	return handle(server, stream)
}

func startRig(t *testing.T, memoryBytes int64) *rig {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := NewServer(admitAll{}, memoryBytes)
	r := &rig{t: t, address: listener.Addr().String(), data: server.budgets[dataClass], finishPuts: make(chan struct{})}
	pb.RegisterKVServer(server, r)
	pb.RegisterRoutingServer(server, r)
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	return r
}

// Get answers with a value of as many KiB as the key has bytes.
func (r *rig) Get(_ context.Context, request *pb.GetRequest) (*pb.GetResponse, error) {
	r.gets.Add(1)
	return &pb.GetResponse{Value: bytes.Repeat(request.Key, kib)}, nil
}

func (r *rig) Put(ctx context.Context, _ *pb.PutRequest) (*pb.PutResponse, error) {
	select {
	case <-r.finishPuts:
	case <-ctx.Done():
	}
	return new(pb.PutResponse), nil
}

// Stream answers each request with 100 KiB before it reads the next.
func (r *rig) Stream(stream grpc.BidiStreamingServer[pb.StreamRequest, pb.StreamResponse]) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
		if err := stream.Send(&pb.StreamResponse{Results: []*pb.Result{{Value: make([]byte, 100*kib)}}}); err != nil {
			return err
		}
	}
}

// connect returns a connection that takes only 64 KiB of a reply until that is asked for.
func (r *rig) connect() *grpc.ClientConn {
	conn, err := grpc.NewClient(r.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64*kib))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// begin sends a unary call's request, and leaves its reply unread.
func (r *rig) begin(conn *grpc.ClientConn, method string, request any) grpc.ClientStream {
	stream, err := conn.NewStream(r.t.Context(), &grpc.StreamDesc{}, method)
	if err == nil {
		err = stream.SendMsg(request)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return stream
}

func (r *rig) used(what resource) int64 { return r.data.meters[what].used.Load() }

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain until %s: %d calls, %d bytes of requests and %d of replies", what, r.used(calls), r.used(requestBytes), r.used(replyBytes))
		}
	}
}

func (r *rig) awaitNothingHeld() {
	r.t.Helper()
	r.await("nothing is held", func() bool {
		return r.used(calls) == 0 && r.used(requestBytes)+r.used(streamedBytes) == 0 && r.used(replyBytes) == 0
	})
}

func wantStatus(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %s with %q", err, code, text)
	}
}

func getOf(valueKiB int) *pb.GetRequest {
	return &pb.GetRequest{Key: bytes.Repeat([]byte{'x'}, valueKiB)}
}

func TestAllIsGivenBackHoweverACallEnds(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	conn := r.connect()
	for _, valueKiB := range []int{0, 1, 2, 33, 3072} {
		if got, err := pb.NewKVClient(conn).Get(t.Context(), getOf(valueKiB)); err != nil || len(got.Value) != valueKiB*kib {
			t.Fatalf("a get of %d KiB gave %d bytes and %v", valueKiB, len(got.GetValue()), err)
		}
		r.awaitNothingHeld()
	}
	_, err := pb.NewKVClient(conn).Batch(t.Context(), &pb.BatchRequest{Calls: slices.Repeat([]*pb.Call{{}}, 1001)})
	wantStatus(t, err, codes.InvalidArgument, "calls has 1001 entries")
	r.awaitNothingHeld()

	ctx, cancel := context.WithCancel(t.Context())
	stream, err := pb.NewRoutingClient(conn).Stream(ctx)
	if err = errors.Join(err, stream.Send(&pb.StreamRequest{Ops: []*pb.Op{{Key: []byte("k")}}})); err != nil {
		t.Fatal(err)
	}
	r.await("the stream's reply waits", func() bool { return r.used(replyBytes) > 0 })
	cancel()
	r.awaitNothingHeld()

	r.begin(conn, pb.KV_Get_FullMethodName, getOf(200))
	r.await("the get's reply waits", func() bool { return r.used(replyBytes) > 0 })
	_ = conn.Close()
	r.awaitNothingHeld()
}

func TestRepliesWaitForRoomAndAllArrive(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	conn := r.connect()
	var unread []grpc.ClientStream
	for range 40 {
		unread = append(unread, r.begin(conn, pb.KV_Get_FullMethodName, getOf(100)))
	}
	r.await("all gets have run, and three replies wait", func() bool { return r.gets.Load() == 40 && r.used(calls) == 37 })
	if held := r.used(replyBytes); held != 3*128*kib {
		t.Errorf("%d bytes of replies are held for one connection", held)
	}
	if _, err := pb.NewKVClient(conn).Get(t.Context(), getOf(10)); err != nil {
		t.Errorf("a small get beside them failed: %v", err)
	}
	var readers sync.WaitGroup
	for _, stream := range unread {
		readers.Go(func() {
			if got := new(pb.GetResponse); stream.RecvMsg(got) != nil || len(got.Value) != 100*kib {
				t.Errorf("a reader got %d bytes", len(got.Value))
			}
		})
	}
	readers.Wait()
	r.awaitNothingHeld()
}

func TestConnectionsThatReadNothingMakeWayForOthers(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	for range 2 {
		r.begin(r.connect(), pb.KV_Get_FullMethodName, getOf(200))
	}
	r.await("the budget is full", func() bool { return r.used(replyBytes) == 512*kib })
	if _, err := pb.NewKVClient(r.connect()).Get(t.Context(), getOf(400)); err != nil {
		t.Error(err)
	}
	r.awaitNothingHeld()
}

func TestRequestsInFlightAreBoundedForEachConnectionAndInAll(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	large := &pb.PutRequest{Value: make([]byte, 300*kib)}
	put := func(conn *grpc.ClientConn, request *pb.PutRequest) error {
		_, err := pb.NewKVClient(conn).Put(t.Context(), request)
		return err
	}
	first, second := r.connect(), r.connect()
	r.begin(first, pb.KV_Put_FullMethodName, large)
	r.begin(first, pb.KV_Put_FullMethodName, large)
	r.await("two puts are held", func() bool { return r.used(requestBytes) > 600*kib })
	wantStatus(t, put(first, large), codes.ResourceExhausted, "bytes of requests")
	r.begin(second, pb.KV_Put_FullMethodName, large)
	r.await("three puts are held", func() bool { return r.used(requestBytes) > 900*kib })
	wantStatus(t, put(r.connect(), large), codes.ResourceExhausted, "bytes of requests")
	if _, err := pb.NewKVClient(first).Get(t.Context(), getOf(1)); err != nil {
		t.Errorf("a small call beside them failed: %v", err)
	}
	close(r.finishPuts)
	r.awaitNothingHeld()
}

func TestOpenCallsAreBoundedAndProbesStillGetIn(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	for range 2 {
		conn := r.connect()
		for range 128 {
			r.begin(conn, pb.KV_Put_FullMethodName, new(pb.PutRequest))
		}
	}
	r.await("all puts are open", func() bool { return r.used(calls) == 256 })
	conn := r.connect()
	_, err := pb.NewKVClient(conn).Get(t.Context(), getOf(1))
	wantStatus(t, err, codes.ResourceExhausted, "too many calls")
	if _, err := healthpb.NewHealthClient(conn).Check(t.Context(), new(healthpb.HealthCheckRequest)); err != nil {
		t.Error(err)
	}
	close(r.finishPuts)
	r.awaitNothingHeld()
}

func TestStreamsThatSendAndNeverReadAreClosedOnceThereIsNoRoom(t *testing.T) {
	r := startRig(t, 6*testMemoryBytes) // room for one window
	flood := func() grpc.ClientStream {
		stream, err := pb.NewRoutingClient(r.connect()).Stream(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for range 4 {
			_ = stream.Send(new(pb.StreamRequest)) // if it fails, the stream has ended
		}
		return stream
	}
	flood()
	r.await("the first stream's window is counted", func() bool { return r.used(streamedBytes) == 4<<20 })
	second, err := flood(), error(nil)
	r.await("the second stream is closed", func() bool { return r.openConnections() == 1 })
	for err == nil {
		err = second.RecvMsg(new(pb.StreamResponse))
	}
	if code := status.Code(err); code != codes.Unavailable {
		t.Errorf("the second stream ended with %v", err)
	}
}

func TestAStreamThatHasBegunNeverEndsAsNotApplied(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	tooMany := &pb.StreamRequest{Ops: slices.Repeat([]*pb.Op{{}}, 16385)}
	for before, code := range []codes.Code{codes.InvalidArgument, codes.Aborted} {
		stream, err := pb.NewRoutingClient(r.connect()).Stream(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for range before {
			_ = stream.Send(new(pb.StreamRequest)) // Recv has the reason
		}
		_ = stream.Send(tooMany)
		for err == nil {
			_, err = stream.Recv()
		}
		wantStatus(t, err, code, "ops has 16385 entries; the limit is 16384")
	}
}

func TestOnlyACallerThatFallsBehindHasStalled(t *testing.T) {
	a, now := newAccount(newBudget(1, 1, 1), nil), time.Now()
	later := func() bool { now = now.Add(stallTimeout); return a.stalled(now) }
	if later(); later() {
		t.Error("a caller that owes nothing has stalled")
	}
	a.owe(1000)
	for range 3 {
		if later() {
			t.Error("a caller that keeps up has stalled")
		}
		a.settle(1000)
		a.owe(1000)
	}
	later()
	a.owe(10)
	if a.settle(10); !later() {
		t.Error("small calls hide a reply that is never read")
	}
}

func TestAConnectionIsNotReadFarAheadOfABusyHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		c := &conn{Conn: near, local: localAddr{ahead: newReadAhead()}}
		go func() { _, _ = far.Write(make([]byte, 4<<20)); _ = far.Close() }()
		c.local.ahead.addBusy(1)
		var read bytes.Buffer
		go func() { _, _ = io.Copy(struct{ io.Writer }{&read}, c) }()
		if synctest.Wait(); read.Len() > 2*maxReadAheadBytes {
			t.Errorf("%d bytes were read ahead", read.Len())
		}
		c.local.ahead.addBusy(-1)
		if synctest.Wait(); read.Len() != 4<<20 {
			t.Errorf("only %d bytes were read once the handler asked for more", read.Len())
		}
	})
}

// gRPC drops a reply without freeing it if its call is cancelled just as the reply is queued.
func TestAReplyThatIsDroppedGivesItsBytesBack(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	a := newAccount(r.data, func() {})
	if _, err := forceReply(a, replyPool{a}, &pb.GetResponse{Value: make([]byte, 20*kib)}); err != nil || r.used(replyBytes) == 0 {
		t.Fatalf("the reply holds %d bytes (%v)", r.used(replyBytes), err)
	}
	r.await("the bytes are given back", func() bool { runtime.GC(); return r.used(replyBytes) == 0 })
}

func TestPutsThatAreStuckLeaveRoomForStreams(t *testing.T) {
	r := startRig(t, testMemoryBytes)
	for range 3 {
		r.begin(r.connect(), pb.KV_Put_FullMethodName, &pb.PutRequest{Value: make([]byte, 330*kib)})
	}
	r.await("three puts are held", func() bool { return r.used(requestBytes) > 990*kib })
	stream, err := pb.NewRoutingClient(r.connect()).Stream(t.Context())
	if err == nil {
		err = stream.Send(&pb.StreamRequest{Ops: []*pb.Op{{Value: make([]byte, 100*kib)}}})
	}
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		t.Error(err)
	}
}

func (r *rig) openConnections() (n int) {
	for range r.data.accounts.Range {
		n++
	}
	return n
}
