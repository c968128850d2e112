package admission

import (
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// refuser makes the refusals of one limit or throttle.
type refuser struct {
	message string
	hint    *pb.Hint
}

func newRefuser(s Scope, cause pb.Throttled_Cause, message string) refuser {
	throttled := &pb.Throttled{Cause: cause, Prefix: []byte(s.Key + s.Prefix), WholeKey: s.Key != ""}
	return refuser{message, &pb.Hint{Throttled: throttled, Limited: cause == pb.Throttled_CAUSE_RATE_LIMIT}}
}

func (r refuser) refuse(retryAfter time.Duration) *pb.Result {
	return &pb.Result{Code: pb.Code_CODE_THROTTLED, Message: r.message, RetryAfter: int64(retryAfter), Hint: r.hint}
}
