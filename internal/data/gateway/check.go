package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxAbsorbed caps the calls that a client may say one operation stands for.
const maxAbsorbed = 1 << 24

// checkStreamed checks an operation that a client numbered itself.
func checkStreamed(op *peerpb.Op, now time.Time) error {
	op.Absorbed = min(op.Absorbed, maxAbsorbed)
	// Limits charge a combined operation in full, so it may cost no more than one request's calls could.
	// A stripe's read is never combined, since it goes ahead without tokens.
	op.Combined = op.Combined && operation.Combinable.Of(op.Kind) && op.Generation == 0
	if op.Combined {
		op.Absorbed = min(op.Absorbed, operation.MaxStreamOps-1)
	} else if !(operation.Collapsible | operation.Summable).Of(op.Kind) {
		op.Absorbed = 0
	}
	if err := cmp.Or(operation.CheckTxnCalls(len(op.Calls), operation.MaxBatchCalls), operation.CheckOp(op)); err != nil {
		return err
	}
	if op.VersionFloor != 0 && op.VersionFloor > operation.MaxVersionFloor(now) {
		return fmt.Errorf("version_floor is %d, which is more than any span has", op.VersionFloor)
	}
	if operation.IsWrite(op) && (op.Writer == 0 || op.Sequence == 0 || op.OpenBehind >= op.Sequence) {
		return errors.New("a write needs a writer and a sequence above 0, and open_behind below its sequence")
	}
	return nil
}

// notYetActive is retried, since the sender may merely have learnt of the new version first.
var notYetActive = operation.Refusal(pb.Code_CODE_BUSY, "the node has not yet learnt that version 2 is active")

// checkForwarded returns the refusal of an operation from another node, or nil. A node of the first
// protocol passes on the fields that it does not know. So while there may be such nodes, a field that is
// meant for nodes may have been set by a client.
func checkForwarded(op *peerpb.Op, active version.Protocol) *pb.Result {
	if active > version.First {
		return nil
	}
	if op.Work != nil || op.Step != nil {
		return notYetActive
	}
	op.Restored = op.Restored && op.Caller == "" // a node names the client of each operation that it forwards
	return nil
}

// UpgradePending returns the refusal of something that needs a protocol, or nil if that is active.
func (g *Gateway) UpgradePending(what string, needed version.Protocol) *pb.Result {
	if g.config.Version.Protocol() >= needed {
		return nil
	}
	remedy := "kvctl status says what the upgrade waits for"
	if nodes := g.config.Transport.Behind(needed); len(nodes) > 0 {
		remedy = strings.Join(slicex.Map(nodes, func(node keyspace.NodeID) string { return fmt.Sprintf("upgrade node %d", node) }), "; ")
	}
	message := fmt.Sprintf("%s need active version %d: %s", what, needed, remedy)
	return operation.Refusal(pb.Code_CODE_UPGRADE_PENDING, message)
}
