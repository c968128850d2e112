package grpcapi_test

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func firstError[Request any](stream grpc.BidiStreamingClient[Request, pb.StreamResponse], err error) error {
	if err != nil {
		return err
	}
	_ = stream.CloseSend() // Recv has the reason
	return errorOf(stream.Recv())
}

// exchange sends operations on a new stream and half-closes it. It returns their results in order.
func (f fixture) exchange(t *testing.T, node int, ops ...*pb.Op) []*pb.Result {
	t.Helper()
	stream, err := pb.NewRoutingClient(f.Conn(node)).Stream(t.Context())
	if err == nil {
		err = errors.Join(stream.Send(&pb.StreamRequest{Ops: ops}), stream.CloseSend())
	}
	responses, err := testcluster.Collect(stream, err)
	results := make([]*pb.Result, len(ops))
	for _, response := range responses {
		for i, id := range response.Ids {
			results[id] = response.Results[i]
		}
	}
	if err != nil || slices.Contains(results, nil) {
		t.Fatalf("the stream ended with %v after %v", err, results)
	}
	return results
}

// settle repeats an attempt until it is final, as a client library does.
func (f fixture) settle(t *testing.T, node int, op *pb.Op) (result *pb.Result) {
	t.Helper()
	f.eventually(t, "the attempt is final", func() bool { result = f.exchange(t, node, op)[0]; return operation.Final(result) })
	return result
}

func (fixture) eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testcluster.Timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func malformedOpsDoNotHarmTheirStream(t *testing.T, f fixture) {
	const get, put, scan = pb.Kind_KIND_GET, pb.Kind_KIND_PUT, pb.Kind_KIND_SCAN
	var messages []string
	var ops []*pb.Op
	for message, op := range map[string]*pb.Op{
		"kind 0":           {},
		"kind 99":          {Kind: 99, Key: k},
		"lane is 256":      {Kind: get, Key: k, Lane: 256},
		"reserved":         {Kind: get, Key: k, Tenant: "_system"},
		"scan must be set": {Kind: scan},
		"for nothing else": {Kind: put, Key: k, Scan: &pb.ScanOp{Reverse: true}},
		"limit is 10001":   {Kind: scan, Scan: &pb.ScanOp{Limit: 10001}},
		"start is 5000":    {Kind: scan, Key: long(5000), Scan: new(pb.ScanOp)},
		"ttl is -1ns":      {Kind: put, Key: k, Writer: 1, Sequence: 1, Ttl: -1},
		"needs a writer":   {Kind: put, Key: k, Sequence: 1},
		"open_behind":      {Kind: put, Key: k, Writer: 1, Sequence: 1, OpenBehind: 1},
		"version_floor":    {Kind: put, Key: k, Writer: 1, Sequence: 1, VersionFloor: 1 << 62},
	} {
		op.Tenant = cmp.Or(op.Tenant, f.tenant)
		messages, ops = append(messages, message), append(ops, op)
	}
	results := f.exchange(t, 0, append(ops, &pb.Op{Kind: get, Tenant: f.tenant, Key: k})...)
	for i, message := range messages {
		if results[i].Code != pb.Code_CODE_INVALID || !strings.Contains(results[i].Message, message) {
			t.Errorf("got %v, want a refusal with %q", results[i], message)
		}
	}
	if last := results[len(ops)]; last.Code == pb.Code_CODE_INVALID {
		t.Errorf("a good operation among them gave %v", last)
	}
	want(t, f.get(t, "k"), &pb.GetResponse{})
	if got := f.settle(t, 0, &pb.Op{Kind: scan, Key: []byte("z"), Scan: &pb.ScanOp{End: k}}); len(got.Scan.GetEntries()) > 0 || got.Scan.GetMore() {
		t.Errorf("a range that ends before it starts gave %v", got)
	}
}

func repeatedAttemptAppliesOnce(t *testing.T, f fixture) {
	now := must(t, pb.NewRoutingClient(f.Conn(0)).Map, new(pb.MapRequest)).Time
	op := &pb.Op{Kind: pb.Kind_KIND_INCREMENT, Tenant: f.tenant, Key: k, Delta: 1, Writer: 77, Sequence: 1, Stamp: now}
	hints := 0
	for node := range f.Size() {
		result := f.settle(t, node, op)
		if hints += min(len(result.Hint.GetRoutes()), 1); result.Number != 1 {
			t.Errorf("node index %d gave %v", node, result)
		}
	}
	if hints < f.Size()-1 {
		t.Errorf("%d nodes named a route, though all but one had to forward", hints)
	}
}

func everyNodeAnswersACachedKey(t *testing.T, f fixture) {
	version := f.put(t, "k", "old")
	must(t, f.Admin().CacheKey, &pb.CacheKeyRequest{Tenant: f.tenant, Key: k, Staleness: durationpb.New(time.Hour), Duration: durationpb.New(time.Hour)})
	for node := range f.Size() {
		f.eventually(t, "the node answers from its cache", func() bool { return f.at(node).get(t, "k").Age != nil })
		got := f.settle(t, node, &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: f.tenant, Key: k, KnownVersion: version, MaxStaleness: new(int64)})
		if !got.Unchanged || len(got.Value) > 0 || !got.Hint.GetSpreadKey() || got.Hint.CacheStaleness != int64(time.Hour) {
			t.Errorf("a client that has the value got %v", got)
		}
	}
	version = f.put(t, "k", "new")
	for node := range f.Size() {
		got := must(t, f.at(node).kv.Get, &pb.GetRequest{Tenant: f.tenant, Key: k, MaxStaleness: durationpb.New(0)})
		want(t, got, &pb.GetResponse{Found: true, Value: []byte("new"), Version: version})
	}
}

func absorbedReadsCountAsHeat(t *testing.T, f fixture) {
	f.eventually(t, "the absent key has the heat of its absorbed reads", func() bool {
		f.settle(t, 0, &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: f.tenant, Key: k, Absorbed: 10_000})
		return slices.ContainsFunc(must(t, f.Admin().Hot, new(pb.HotRequest)).Keys, func(key *pb.HotKey) bool {
			return key.Tenant == f.tenant && key.Heat.ReadsPerS > 1000 // this loop makes at most 100 a second
		})
	})
}
