package grpcapi_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// waysToPut returns each way of sending a put. The transaction spans two partitions once the tenant is split at "m".
func (f fixture) waysToPut(t *testing.T) map[string]func(*pb.PutRequest) error {
	call := func(r *pb.PutRequest) *pb.Call { return &pb.Call{Request: &pb.Call_Put{Put: r}} }
	decider := &pb.Call{Request: &pb.Call_Add{Add: &pb.AddRequest{Key: []byte("z"), Delta: 1}}}
	return map[string]func(*pb.PutRequest) error{
		"alone": func(r *pb.PutRequest) error {
			r.Tenant = f.tenant
			return errorOf(f.kv.Put(t.Context(), r))
		},
		"batch": func(r *pb.PutRequest) error {
			return status.ErrorProto(must(t, f.kv.Batch, &pb.BatchRequest{Tenant: f.tenant, Calls: []*pb.Call{call(r)}}).Results[0].GetStatus())
		},
		"in a txn": func(r *pb.PutRequest) error {
			return errorOf(f.kv.Txn(t.Context(), &pb.TxnRequest{Tenant: f.tenant, Calls: []*pb.Call{call(r), decider}}))
		},
	}
}

func putSetsKeepsOrClearsTheExpiry(t *testing.T, f fixture) {
	f.Split(f.tenant, "m")
	tomorrow, yesterday := timestamppb.New(time.Now().Add(24*time.Hour)), timestamppb.New(time.Now().Add(-24*time.Hour))
	for key, put := range f.waysToPut(t) {
		for _, step := range []struct {
			put  *pb.PutRequest
			want *pb.GetResponse
		}{
			{&pb.PutRequest{KeepTtl: true}, &pb.GetResponse{Found: true}},
			{&pb.PutRequest{ExpireTime: tomorrow}, &pb.GetResponse{Found: true, ExpireTime: tomorrow}},
			{&pb.PutRequest{KeepTtl: true, Value: []byte("edited")}, &pb.GetResponse{Found: true, Value: []byte("edited"), ExpireTime: tomorrow}},
			{&pb.PutRequest{}, &pb.GetResponse{Found: true}},
			{&pb.PutRequest{ExpireTime: yesterday}, &pb.GetResponse{}},
			{&pb.PutRequest{KeepTtl: true}, &pb.GetResponse{Found: true}},
		} {
			step.put.Key = []byte(key)
			if err := put(step.put); err != nil {
				t.Fatalf("%v: %v", step.put, err)
			}
			got := f.get(t, key)
			got.Version = 0
			want(t, got, step.want)
		}
	}
	must(t, f.kv.Put, &pb.PutRequest{Tenant: f.tenant, Key: []byte("once"), RequestId: "r"})
	_, err := f.kv.Put(t.Context(), &pb.PutRequest{Tenant: f.tenant, Key: []byte("once"), RequestId: "r", KeepTtl: true})
	wantRefusal(t, err, codes.InvalidArgument, "REQUEST_ID_REUSED", "different request")
}

func putWithABadExpiryChangesNothing(t *testing.T, f fixture) {
	now, hour := timestamppb.Now(), durationpb.New(time.Hour)
	for key, put := range f.waysToPut(t) {
		version := f.put(t, key, "kept")
		for request, message := range map[*pb.PutRequest]string{
			{Ttl: hour, KeepTtl: true}:                                 "only one of ttl, expire_time and keep_ttl",
			{Ttl: hour, ExpireTime: now}:                               "only one of",
			{ExpireTime: now, KeepTtl: true}:                           "only one of",
			{ExpireTime: new(timestamppb.Timestamp)}:                   "between 1970 and 2262",
			{ExpireTime: timestamppb.New(time.Unix(0, -1))}:            "between 1970 and 2262",
			{ExpireTime: timestamppb.New(time.Unix(1<<34, 0))}:         "between 1970 and 2262",
			{ExpireTime: &timestamppb.Timestamp{Seconds: 1_800 * 1e9}}: "it counts seconds",
		} {
			request.Key = []byte(key)
			wantInvalid(t, put(request), message)
		}
		want(t, f.get(t, key), &pb.GetResponse{Found: true, Value: []byte("kept"), Version: version})
	}
}
