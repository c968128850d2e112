package grpcapi_test

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// fixture is a shared cluster. Each story keeps to a tenant of its own.
type fixture struct {
	*testcluster.Cluster
	tenant string
	kv     pb.KVClient
}

func TestDataPath(t *testing.T) {
	c := testcluster.Start(t, 4, testcluster.Setting("adaptive", "off")) // so each partition is missing from one node
	for i, story := range []struct {
		name string
		run  func(*testing.T, fixture)
	}{
		{"any node takes any call", anyNodeTakesAnyCall},
		{"what is past a limit is refused by name and changes nothing", pastALimitIsRefused},
		{"what is at a limit is taken", atALimitIsTaken},
		{"a failed condition says what it found", failedConditionSaysWhatItFound},
		{"a key is absent once it expires", keyIsAbsentOnceItExpires},
		{"a repeated request id gets the first result", repeatedRequestGetsFirstResult},
		{"a batch has a result or a status for each call", batchAnswersEachCall},
		{"large replies stay within the limit", largeRepliesStayWithinTheLimit},
		{"reflection describes the service", reflectionDescribesTheService},
		{"a caller that pinned another cluster is refused", otherClusterIsRefused},
		{"malformed operations do not harm their stream", malformedOpsDoNotHarmTheirStream},
		{"an attempt repeated at any node applies once", repeatedAttemptAppliesOnce},
		{"every node answers a cached key", everyNodeAnswersACachedKey},
		{"absorbed reads count as heat", absorbedReadsCountAsHeat},
		{"scans match a sorted map", scansMatchASortedMap},
		{"a page token survives a split but not another scan", pageTokenSurvivesASplit},
		{"a batch stops reading what it cannot return", batchStopsReadingWhatItCannotReturn},
		{"long refusals fit a default client", longRefusalsFitADefaultClient},
		{"a full batch of long refusals stays within the limit", fullBatchOfLongRefusalsStaysWithinTheLimit},
		{"a stream refuses too many operations at once", streamRefusesTooManyOperationsAtOnce},
		{"a put sets, keeps or clears the expiry, however it is sent", putSetsKeepsOrClearsTheExpiry},
		{"a put with a bad expiry changes nothing", putWithABadExpiryChangesNothing},
	} {
		t.Run(story.name, func(t *testing.T) {
			story.run(t, fixture{c, fmt.Sprintf("tenant%02d", i), pb.NewKVClient(c.Conn(i % c.Size()))})
		})
	}
}

// must returns the response of a call that has to work.
func must[Request, Response any](t *testing.T, call func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) Response {
	t.Helper()
	response, err := call(t.Context(), request)
	if err != nil {
		t.Fatalf("%T: %v", request, err)
	}
	return response
}

func errorOf[Response any](_ Response, err error) error { return err }

func want(t *testing.T, got, want proto.Message) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Errorf("got %T{%v}, want {%v}", got, got, want)
	}
}

// wantRefusal returns the refusal's metadata.
func wantRefusal(t *testing.T, err error, code codes.Code, reason, message string) map[string]string {
	t.Helper()
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Reason == reason && s.Code() == code && regexp.MustCompile(message).MatchString(s.Message()) {
			return info.Metadata
		}
	}
	t.Errorf("got %v with %v; want %s, %s and %q", err, s.Details(), code, reason, message)
	return nil
}

func wantInvalid(t *testing.T, err error, message string) {
	t.Helper()
	wantRefusal(t, err, codes.InvalidArgument, "INVALID_ARGUMENT", message)
}

func (f fixture) put(t *testing.T, key, value string) uint64 {
	t.Helper()
	return must(t, f.kv.Put, &pb.PutRequest{Tenant: f.tenant, Key: []byte(key), Value: []byte(value)}).Version
}

func (f fixture) get(t *testing.T, key string) *pb.GetResponse {
	t.Helper()
	return must(t, f.kv.Get, &pb.GetRequest{Tenant: f.tenant, Key: []byte(key)})
}

func (f fixture) at(node int) fixture {
	f.kv = pb.NewKVClient(f.Conn(node % f.Size()))
	return f
}

func long(size int) []byte { return bytes.Repeat([]byte{'x'}, size) }
