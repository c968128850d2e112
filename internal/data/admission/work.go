package admission

import (
	"math/bits"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// work is an estimate of what operations cost a cluster, in small reads.
type work int64

func workOf(op *peerpb.Op) work {
	const write, scan, bytesPerRead = 3, 8, 2 << 10
	w := work(1)
	if len(op.Calls) > 0 {
		for _, call := range op.Calls {
			w += workOf(call)
		}
		return w
	}
	if op.Scan != nil {
		w = scan
	} else if operation.IsWrite(op) {
		w = write
	}
	// An operation that stands for many calls travels in a message of its own, so it bears that
	// message's whole cost.
	return w + work(len(op.Value)/bytesPerRead+bits.Len32(op.Absorbed))
}
