package grpcapi_test

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var k = []byte("k")

func anyNodeTakesAnyCall(t *testing.T, f fixture) {
	for i := range f.Size() {
		kv := f.at(i).kv
		version := f.at(i).put(t, "k", "40")
		want(t, f.at(i+1).get(t, "k"), &pb.GetResponse{Found: true, Value: []byte("40"), Version: version})
		must(t, kv.Add, &pb.AddRequest{Tenant: f.tenant, Key: k, Delta: 3})
		want(t, must(t, kv.Increment, &pb.IncrementRequest{Tenant: f.tenant, Key: k, Delta: -1}), &pb.IncrementResponse{Value: 42})
		for _, there := range []bool{true, false} {
			want(t, must(t, kv.Expire, &pb.ExpireRequest{Tenant: f.tenant, Key: k}), &pb.ExpireResponse{Found: there})
			want(t, must(t, kv.Delete, &pb.DeleteRequest{Tenant: f.tenant, Key: k}), &pb.DeleteResponse{Deleted: there})
		}
		want(t, f.at(i+1).get(t, "k"), &pb.GetResponse{})
	}
	version := must(t, f.kv.Put, &pb.PutRequest{Key: k}).Version
	want(t, must(t, f.kv.Get, &pb.GetRequest{Tenant: "default", Key: k}), &pb.GetResponse{Found: true, Version: version})
}

func pastALimitIsRefused(t *testing.T, f fixture) {
	ctx, kv, tenant := t.Context(), f.kv, f.tenant
	put := func(r *pb.PutRequest) error {
		r.Tenant = cmp.Or(r.Tenant, tenant)
		return errorOf(kv.Put(ctx, r))
	}
	puts := func(n, valueBytes int) []*pb.Call {
		return slices.Repeat([]*pb.Call{{Request: &pb.Call_Put{Put: &pb.PutRequest{Key: k, Value: long(valueBytes)}}}}, n)
	}
	for message, err := range map[string]error{
		`key is 0 .* 1 to 4096`:               put(&pb.PutRequest{}),
		`key is 4097 .*4096`:                  put(&pb.PutRequest{Key: long(4097)}),
		`key is 5000 .*4096`:                  errorOf(kv.Get(ctx, &pb.GetRequest{Key: long(5000)})),
		`value is 1048577 .*1048576`:          put(&pb.PutRequest{Key: k, Value: long(1<<20 + 1)}),
		`value is 5242880 .*1048576`:          put(&pb.PutRequest{Key: k, Value: long(5 << 20)}),
		`tenant is 64 .*63`:                   put(&pb.PutRequest{Key: k, Tenant: string(long(64))}),
		`tenant "a\\x00b" .*A-Z`:              put(&pb.PutRequest{Key: k, Tenant: "a\x00b"}),
		`tenant "_system" is reserved`:        put(&pb.PutRequest{Key: k, Tenant: "_system"}),
		`request_id is 129 .*128`:             errorOf(kv.Delete(ctx, &pb.DeleteRequest{Tenant: tenant, Key: k, RequestId: string(long(129))})),
		`ttl is 0s.* above zero`:              put(&pb.PutRequest{Key: k, Ttl: durationpb.New(0)}),
		`ttl is -1s.* above zero`:             errorOf(kv.Add(ctx, &pb.AddRequest{Tenant: tenant, Key: k, Ttl: durationpb.New(-time.Second)})),
		`ttl is .*100 years`:                  errorOf(kv.Expire(ctx, &pb.ExpireRequest{Tenant: tenant, Key: k, Ttl: &durationpb.Duration{Seconds: 1e11}})),
		`ttl is not a valid`:                  put(&pb.PutRequest{Key: k, Ttl: &durationpb.Duration{Seconds: 1, Nanos: -1}}),
		`max_staleness is -1s.* zero or more`: errorOf(kv.Get(ctx, &pb.GetRequest{Key: k, MaxStaleness: durationpb.New(-time.Second)})),
		`min is 2.* max, which is 1`:          errorOf(kv.Increment(ctx, &pb.IncrementRequest{Tenant: tenant, Key: k, Min: new(int64(2)), Max: new(int64(1))})),
		`limit is 10001.*10000`:               errorOf(kv.Scan(ctx, &pb.ScanRequest{Limit: 10001})),
		`limit is -1`:                         errorOf(kv.Scan(ctx, &pb.ScanRequest{Limit: -1})),
		`prefix is 4097 .*4096`:               errorOf(kv.Scan(ctx, &pb.ScanRequest{Prefix: long(4097)})),
		`end is 4097 .*4096`:                  errorOf(kv.Scan(ctx, &pb.ScanRequest{End: long(4097)})),
		`prefix cannot be combined`:           errorOf(kv.Scan(ctx, &pb.ScanRequest{Prefix: k, Start: k})),
		`start is above end`:                  errorOf(kv.Scan(ctx, &pb.ScanRequest{Start: []byte("z"), End: k, Reverse: true})),
		`page_token`:                          errorOf(kv.Scan(ctx, &pb.ScanRequest{PageToken: "not a token"})),
		`"_system" is reserved`:               errorOf(kv.Scan(ctx, &pb.ScanRequest{Tenant: "_system"})),
		`"_x" is reserved`:                    errorOf(kv.Batch(ctx, &pb.BatchRequest{Tenant: "_x", Calls: puts(1, 1)})),
		`calls has 1001 .*1000`:               errorOf(kv.Batch(ctx, &pb.BatchRequest{Tenant: tenant, Calls: puts(1001, 1)})),
		`request is .*3 MiB`:                  errorOf(kv.Batch(ctx, &pb.BatchRequest{Tenant: tenant, Calls: puts(3, 1<<20)})),
	} {
		wantInvalid(t, err, message)
	}
	want(t, must(t, kv.Scan, &pb.ScanRequest{Tenant: tenant, KeysOnly: true}), &pb.ScanResponse{})
}

func atALimitIsTaken(t *testing.T, f fixture) {
	f.tenant = "Az09._-" + string(long(56))
	must(t, f.kv.Put, &pb.PutRequest{Tenant: f.tenant, Key: long(4096), Value: long(1 << 20), RequestId: string(long(128))})
	if got := f.get(t, string(long(4096))).Value; !bytes.Equal(got, long(1<<20)) {
		t.Errorf("got %d bytes back", len(got))
	}
	calls := slices.Repeat([]*pb.Call{{Request: &pb.Call_Add{Add: &pb.AddRequest{Key: k, Delta: 1}}}}, 1000)
	must(t, f.kv.Batch, &pb.BatchRequest{Tenant: f.tenant, Calls: calls})
	if got := f.get(t, "k").Value; string(got) != "1000" {
		t.Errorf("a thousand adds made %q", got)
	}
	if got := must(t, f.kv.Scan, &pb.ScanRequest{Tenant: f.tenant, Prefix: long(4096), Limit: 10000}).Items; len(got) != 1 {
		t.Errorf("the longest prefix found %d keys", len(got))
	}
}

func failedConditionSaysWhatItFound(t *testing.T, f fixture) {
	ctx := t.Context()
	must(t, f.kv.Increment, &pb.IncrementRequest{Tenant: f.tenant, Key: k, Delta: 5, Ttl: durationpb.New(time.Hour)})
	before := f.get(t, "k")
	refused := func(err error, code codes.Code, reason, message, value string) {
		t.Helper()
		found := wantRefusal(t, err, code, reason, message)
		expiry, _ := time.Parse(time.RFC3339Nano, found["expire_time"])
		if found["version"] != strconv.FormatUint(before.Version, 10) || found["value"] != value || !expiry.Equal(before.ExpireTime.AsTime()) {
			t.Errorf("%s found %v, but the key is %v", reason, found, before)
		}
	}
	refused(errorOf(f.kv.Put(ctx, &pb.PutRequest{Tenant: f.tenant, Key: k, IfVersion: new(uint64)})), codes.FailedPrecondition, "VERSION_MISMATCH", "exists", "")
	refused(errorOf(f.kv.Delete(ctx, &pb.DeleteRequest{Tenant: f.tenant, Key: k, IfVersion: new(before.Version + 1)})), codes.FailedPrecondition, "VERSION_MISMATCH", "is at version", "")
	refused(errorOf(f.kv.Increment(ctx, &pb.IncrementRequest{Tenant: f.tenant, Key: k, Delta: -6, Min: new(int64)})), codes.OutOfRange, "OUT_OF_RANGE", "min", "5")
	refused(errorOf(f.kv.Increment(ctx, &pb.IncrementRequest{Tenant: f.tenant, Key: k, Delta: 1, Max: new(int64(5))})), codes.OutOfRange, "OUT_OF_RANGE", "max", "5")
	refused(errorOf(f.kv.Add(ctx, &pb.AddRequest{Tenant: f.tenant, Key: k, Delta: math.MaxInt64})), codes.OutOfRange, "OUT_OF_RANGE", "int64", "5")
	want(t, f.get(t, "k"), before)

	f.put(t, "k", "pear")
	wantRefusal(t, errorOf(f.kv.Add(ctx, &pb.AddRequest{Tenant: f.tenant, Key: k})), codes.FailedPrecondition, "NOT_A_NUMBER", "int64")
}

func keyIsAbsentOnceItExpires(t *testing.T, f fixture) {
	version := must(t, f.kv.Put, &pb.PutRequest{Tenant: f.tenant, Key: k, Ttl: durationpb.New(time.Hour)}).Version
	if left := time.Until(f.get(t, "k").ExpireTime.AsTime()); left.Round(time.Minute) != time.Hour {
		t.Errorf("the key has %s left", left)
	}
	must(t, f.kv.Expire, &pb.ExpireRequest{Tenant: f.tenant, Key: k, Ttl: durationpb.New(1)})
	want(t, f.get(t, "k"), &pb.GetResponse{})
	want(t, must(t, f.kv.Scan, &pb.ScanRequest{Tenant: f.tenant}), &pb.ScanResponse{})
	if next := must(t, f.kv.Put, &pb.PutRequest{Tenant: f.tenant, Key: k, IfVersion: new(uint64)}).Version; next <= version {
		t.Errorf("version %d came after %d", next, version)
	}
}

func repeatedRequestGetsFirstResult(t *testing.T, f fixture) {
	ctx := t.Context()
	order := func(key, id string, delta int64) *pb.IncrementRequest {
		return &pb.IncrementRequest{Tenant: f.tenant, Key: []byte(key), Delta: delta, Min: new(int64), RequestId: id}
	}
	for i := range f.Size() { // after the first round, there would be enough to take one
		wantRefusal(t, errorOf(f.at(i).kv.Increment(ctx, order("k", "take", -1))), codes.OutOfRange, "OUT_OF_RANGE", "counter is 0")
		want(t, must(t, f.at(i).kv.Increment, order("k", "give", 5)), &pb.IncrementResponse{Value: 5})
	}
	wantRefusal(t, errorOf(f.kv.Increment(ctx, order("k", "give", 6))), codes.InvalidArgument, "REQUEST_ID_REUSED", "request_id")
	want(t, must(t, f.kv.Increment, order("other", "give", 6)), &pb.IncrementResponse{Value: 6})
	if got := f.get(t, "k").Value; string(got) != "5" {
		t.Errorf("the counter is %q", got)
	}
}

func batchAnswersEachCall(t *testing.T, f fixture) {
	version := f.put(t, "k", "v")
	f.put(t, "doomed", "v")
	results := must(t, f.kv.Batch, &pb.BatchRequest{Tenant: f.tenant, Calls: []*pb.Call{
		{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: k}}},
		{Request: &pb.Call_Get{Get: &pb.GetRequest{Tenant: "elsewhere", Key: k}}},
		{Request: &pb.Call_Delete{Delete: &pb.DeleteRequest{Key: []byte("doomed")}}},
		{Request: &pb.Call_Expire{Expire: &pb.ExpireRequest{Key: k}}},
		{Request: &pb.Call_Increment{Increment: &pb.IncrementRequest{Key: []byte("n"), Delta: 2}}},
		{Request: &pb.Call_Put{Put: &pb.PutRequest{Key: k, IfVersion: new(uint64)}}},
		{Request: &pb.Call_Put{Put: &pb.PutRequest{Tenant: "_system", Key: k}}},
		{},
	}}).Results
	want(t, results[0].GetGet(), &pb.GetResponse{Found: true, Value: []byte("v"), Version: version})
	want(t, results[1].GetGet(), &pb.GetResponse{})
	want(t, results[2].GetDelete(), &pb.DeleteResponse{Deleted: true})
	want(t, results[3].GetExpire(), &pb.ExpireResponse{Found: true})
	want(t, results[4].GetIncrement(), &pb.IncrementResponse{Value: 2})
	wantRefusal(t, status.ErrorProto(results[5].GetStatus()), codes.FailedPrecondition, "VERSION_MISMATCH", "exists")
	wantInvalid(t, status.ErrorProto(results[6].GetStatus()), "reserved")
	wantInvalid(t, status.ErrorProto(results[7].GetStatus()), "no request")
}

func largeRepliesStayWithinTheLimit(t *testing.T, f fixture) {
	var gets []*pb.Call
	for _, key := range []string{"a", "b", "c", "d"} {
		f.put(t, key, string(long(1<<20-100)))
		gets = append(gets, &pb.Call{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: []byte(key)}}})
	}
	batch := must(t, f.kv.Batch, &pb.BatchRequest{Tenant: f.tenant, Calls: gets})
	for _, result := range batch.Results {
		if !result.GetGet().GetFound() {
			wantInvalid(t, status.ErrorProto(result.GetStatus()), "3 MiB")
		}
	}
	page := must(t, f.kv.Scan, &pb.ScanRequest{Tenant: f.tenant})
	for _, reply := range []proto.Message{batch, page} {
		if size := proto.Size(reply); size < 1e6 || size > 3<<20 {
			t.Errorf("%T is %d bytes", reply, size)
		}
	}
	if page.NextPageToken == "" {
		t.Error("the page was cut short without a token")
	}
}

func reflectionDescribesTheService(t *testing.T, f fixture) {
	stream, err := reflectionpb.NewServerReflectionClient(f.Conn(0)).ServerReflectionInfo(t.Context())
	if err == nil {
		err = stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "heatsink.v1.KV"}})
	}
	if err != nil {
		t.Fatal(err)
	}
	response, err := stream.Recv()
	// A tool such as grpcurl needs every imported file too.
	files := new(descriptorpb.FileDescriptorSet)
	for _, encoded := range response.GetFileDescriptorResponse().GetFileDescriptorProto() {
		files.File = append(files.File, new(descriptorpb.FileDescriptorProto))
		err = errors.Join(err, proto.Unmarshal(encoded, files.File[len(files.File)-1]))
	}
	registry, incomplete := protodesc.NewFiles(files)
	_, missing := registry.FindDescriptorByName("heatsink.v1.KV.Batch")
	if err := errors.Join(err, incomplete, missing); err != nil {
		t.Error(err)
	}
}

func otherClusterIsRefused(t *testing.T, f fixture) {
	ctx := metadata.AppendToOutgoingContext(t.Context(), rpc.ClusterHeader, "another")
	routing := pb.NewRoutingClient(f.Conn(0))
	for _, err := range []error{
		errorOf(f.kv.Put(ctx, &pb.PutRequest{Tenant: f.tenant, Key: k})),
		errorOf(f.kv.Scan(ctx, new(pb.ScanRequest))),
		errorOf(routing.Map(ctx, new(pb.MapRequest))),
		firstError(routing.Stream(ctx)),
	} {
		wantRefusal(t, err, codes.PermissionDenied, "OTHER_CLUSTER", `not "another"`)
	}
	testcluster.WantCode(t, firstError(peerpb.NewForwardingClient(f.Conn(0)).Stream(t.Context())), codes.PermissionDenied, "own nodes")
	want(t, f.get(t, "k"), &pb.GetResponse{})
}
