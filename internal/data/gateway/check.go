package gateway

import (
	"errors"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// maxAbsorbed caps the calls that a client may say one operation stands for.
	maxAbsorbed = 1 << 24
	// maxUnknownBytes bounds what a streamed operation may hold beyond its weight.
	maxUnknownBytes = 256
)

// checkStreamed checks an operation that a client numbered itself, and clears what only
// nodes may set.
func checkStreamed(op *pb.Op, now time.Time) error {
	op.Caller, op.Counted, op.Restored, op.UnlessRepeat, op.Absorbed = "", false, false, nil, min(op.Absorbed, maxAbsorbed)
	if !(operation.Collapsible | operation.Summable).Of(op.Kind) {
		op.Absorbed = 0
	}
	if err := operation.CheckOp(op); err != nil {
		return err
	}
	if op.VersionFloor != 0 && op.VersionFloor > operation.MaxVersionFloor(now) {
		return fmt.Errorf("version_floor is %d, which is more than any span has", op.VersionFloor)
	}
	// Fields that this node does not know would go into the log, past every limit.
	if unknown := op.SizeVT() - operation.Weight(op); unknown > maxUnknownBytes {
		return fmt.Errorf("op has about %d bytes of unknown fields; the limit is %d", unknown, maxUnknownBytes)
	}
	if operation.IsWrite(op) && (op.Writer == 0 || op.Sequence == 0 || op.OpenBehind >= op.Sequence) {
		return errors.New("a write needs a writer and a sequence above 0, and open_behind below its sequence")
	}
	return nil
}
