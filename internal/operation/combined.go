package operation

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Separate refuses a combined operation, whose calls are then sent one by one.
var Separate = Refusal(pb.Code_CODE_BUSY, "a limit has no room for so many calls at once")

// MayFitApart reports whether combined increments were refused for passing a bound together that the
// counter has not reached. Their sender then tries each by itself, so the refused operation counts as
// one call and not as all of them.
func MayFitApart(op *peerpb.Op, result *pb.Result) bool {
	atBound := op.Delta > 0 && op.Max != nil && result.Number >= *op.Max || op.Delta < 0 && op.Min != nil && result.Number <= *op.Min
	return op.Combined && result.Code == pb.Code_CODE_OUT_OF_RANGE && !atBound
}

// PassesBound explains why an increment was refused.
func PassesBound(counter, delta int64, bound string) string {
	return fmt.Sprintf("the counter is %d, so adding %d would pass %s", counter, delta, bound)
}
