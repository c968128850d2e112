package fsm

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A replica that skipped what it does not understand would differ from its peers from then on,
// and nobody would know. So every entry is checked first, and one that fails stops the node.

// CheckCommand returns an error unless a build that speaks the protocols up to newest applies a
// command exactly as its peers do.
func CheckCommand(command *peerpb.Command, newest version.Protocol) error {
	if rules := version.Stored(command.Version); rules > newest {
		return fmt.Errorf("it is of protocol %d", rules)
	}
	if end := command.GetEndMerge(); end != nil && (end.Outcome < peerpb.EndMerge_OUTCOME_COMMIT || end.Outcome > peerpb.EndMerge_OUTCOME_FORGET) {
		return fmt.Errorf("it ends a merge with the unknown outcome %d", end.Outcome)
	}
	if hasUnknownFields(command) {
		return errors.New("it holds a command or a field that this build does not know")
	}
	return nil
}

func hasUnknownFields(command *peerpb.Command) bool {
	if command.Change == nil {
		return len(command.ProtoReflect().GetUnknown()) > 0
	}
	known := command.CloneVT()
	encoded, err := known.MarshalVT()
	return err != nil || proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, known) != nil || known.SizeVT() != len(encoded)
}

// CheckWrite is CheckCommand for one of a command's operations. Unknown fields are not an error here,
// because earlier releases logged all that a client sent, and the entry's protocol gives them no meaning.
func CheckWrite(op *peerpb.Write) error {
	switch op.Kind {
	case pb.Kind_KIND_PUT, pb.Kind_KIND_DELETE, pb.Kind_KIND_EXPIRE, pb.Kind_KIND_INCREMENT, pb.Kind_KIND_ADD:
		return nil
	case pb.Kind_KIND_SALTING:
		// An operation with no step only asks how the salt stands.
		if step := op.GetSalting().GetStep(); step < peerpb.SaltingOp_STEP_UNSPECIFIED || step > peerpb.SaltingOp_STEP_SHRINK {
			return fmt.Errorf("it holds the unknown salting step %d", step)
		}
		return nil
	case pb.Kind_KIND_WRITE_STEP:
		return checkStep(op)
	}
	return fmt.Errorf("it holds a write of the unknown kind %d", op.Kind)
}

func checkStep(op *peerpb.Write) error {
	if kind := op.GetStep().GetKind(); kind < peerpb.TxnStep_KIND_PREPARE || kind > peerpb.TxnStep_KIND_RECALL {
		return fmt.Errorf("it holds the unknown step %d of a transaction", kind)
	}
	for _, call := range op.Calls {
		if !operation.InTxn.Of(call.Kind) {
			return fmt.Errorf("it holds a transaction with a call of the unknown kind %d", call.Kind)
		}
	}
	return nil
}
