package grpcapi

import (
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestNoRefusalTakesMoreThanItsPartOfABatchsReply(t *testing.T) {
	for code := range refusals {
		for _, message := range []string{strings.Repeat("x", 400), strings.Repeat("é", 1<<16), "\xff"} {
			failed := failedCall(errorOf(&pb.Result{Code: code, Message: message, Version: math.MaxUint64, Number: math.MinInt64, ExpireTime: math.MaxInt64}))
			encoded, err := proto.Marshal(&pb.BatchResponse{Results: []*pb.CallResult{failed}})
			if err != nil || len(encoded) > callResultBytes || len(failed.GetStatus().GetDetails()) == 0 || failed.GetStatus().GetMessage() == "" {
				t.Errorf("%s with a message of %d bytes takes %d bytes (error: %v)", code, len(message), len(encoded), err)
			}
		}
	}
}
