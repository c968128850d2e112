package grpcapi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func gets(n int, key []byte) []*pb.Call {
	return slices.Repeat([]*pb.Call{{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: key}}}}, n)
}

func batchStopsReadingWhatItCannotReturn(t *testing.T, f fixture) {
	f.put(t, "k", string(long(1<<20)))
	put := &pb.Call{Request: &pb.Call_Put{Put: &pb.PutRequest{Key: []byte("last")}}}
	results := must(t, f.kv.Batch, &pb.BatchRequest{Tenant: f.tenant, Calls: append(gets(999, k), put)}).Results
	found, unread := 0, 0
	for _, result := range results[:999] {
		if result.GetGet().GetFound() {
			found++
		} else if wantInvalid(t, status.ErrorProto(result.GetStatus()), "3 MiB.*another call"); strings.Contains(result.GetStatus().GetMessage(), "was not read") {
			unread++
		}
	}
	// At most the batch's 128 workers begin before any value has been seen.
	if found != 2 || unread < 999-128-10 || results[999].GetPut() == nil {
		t.Errorf("%d values were returned and %d left unread, and the put gave %v", found, unread, results[999])
	}
}

// A caller's gRPC library reports a reply or a status that is too large as RESOURCE_EXHAUSTED.
func longRefusalsFitADefaultClient(t *testing.T, f fixture) {
	ctx := metadata.AppendToOutgoingContext(t.Context(), rpc.ClusterHeader, strings.Repeat(`"`, 8000))
	batch, err := f.kv.Batch(ctx, &pb.BatchRequest{Tenant: f.tenant, Calls: gets(1000, k)}, grpc.MaxCallRecvMsgSize(operation.MaxMessageBytes))
	if err != nil || proto.Size(batch) > 1000*512 {
		t.Fatalf("the reply has %d bytes (error: %v)", proto.Size(batch), err)
	}
	wantRefusal(t, status.ErrorProto(batch.Results[0].GetStatus()), codes.PermissionDenied, "OTHER_CLUSTER", "this node is of cluster")
	if _, err := f.kv.Get(ctx, &pb.GetRequest{Key: k}); len(err.Error()) > 2000 {
		t.Errorf("an error has %d bytes", len(err.Error()))
	}
}

func fullBatchOfLongRefusalsStaysWithinTheLimit(t *testing.T, f fixture) {
	const refusals = 996
	f.put(t, "k", string(long((operation.MaxMessageBytes-1000*512)/3)))
	badTenant := &pb.Call{Request: &pb.Call_Get{Get: &pb.GetRequest{Tenant: strings.Repeat("\x01", 63), Key: k}}}
	add := &pb.Call{Request: &pb.Call_Add{Add: &pb.AddRequest{Key: []byte("n"), Delta: 1}}}
	calls := slices.Concat(gets(3, k), slices.Repeat([]*pb.Call{badTenant}, refusals), []*pb.Call{add})
	batch, err := f.kv.Batch(t.Context(), &pb.BatchRequest{Tenant: f.tenant, Calls: calls}, grpc.MaxCallRecvMsgSize(operation.MaxMessageBytes))
	if err != nil || batch.Results[999].GetAdd() == nil || !batch.Results[2].GetGet().GetFound() {
		t.Errorf("the batch failed with %v, and the counter is %q", err, f.get(t, "n").Value)
	}
}

func streamRefusesTooManyOperationsAtOnce(t *testing.T, f fixture) {
	stream, err := pb.NewRoutingClient(f.Conn(0)).Stream(t.Context())
	if err == nil {
		_ = stream.Send(&pb.StreamRequest{Ops: slices.Repeat([]*pb.Op{{}}, 20000)}) // Recv has the reason
	}
	wantInvalid(t, firstError(stream, err), "ops has 20000 entries; the limit is 16384")
}

func TestHintsAndResponsesStaySmallWithManySpans(t *testing.T) {
	c := testcluster.Start(t, 3, testcluster.Setting("adaptive", "off"))
	f, early := fixture{Cluster: c}, c.Client()
	for i := range 16 {
		f.tenant = fmt.Sprintf("%s%02d", long(60), i)
		must(t, c.Admin().CreateTenant, &pb.CreateTenantRequest{Tenant: f.tenant, Layout: pb.CreateTenantRequest_LAYOUT_HASH})
	}
	for node := range c.Size() {
		var result *pb.Result
		f.eventually(t, "lane 0 is refused", func() bool {
			result = f.exchange(t, node, &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: f.tenant, Key: k})[0]
			return result.Code == pb.Code_CODE_BUCKETED
		})
		if size := result.SizeVT(); size > 1500 || len(result.Hint.GetRoutes()) == 0 {
			t.Errorf("node index %d gave a result of %d bytes with %d routes", node, size, len(result.Hint.GetRoutes()))
		}
	}
	if _, err := early.Tenant(f.tenant).Put(t.Context(), "k", []byte("v")); err != nil {
		t.Fatalf("a client that knew none of the spans: %v", err)
	}
	for node := range c.Size() {
		if got := f.at(node).get(t, "k"); string(got.Value) != "v" {
			t.Errorf("node index %d reads %v", node, got)
		}
	}
}
