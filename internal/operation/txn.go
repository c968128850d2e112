package operation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// MaxTxnCalls is the most calls that a front end may put into one transaction. Over gRPC the
	// limit is MaxBatchCalls.
	MaxTxnCalls = 10_000
	// MaxTxnReadBytes bounds the values that one transaction reads or changes the expiry of. It leaves room in a reply for the
	// rest of MaxBatchCalls results.
	MaxTxnReadBytes = MaxMessageBytes - 64<<10
)

// AttemptID tells apart the attempts at committing transactions across partitions.
type AttemptID uint64

// NewTxn returns the transaction of some calls, which it takes over.
func NewTxn(tenant string, calls []*peerpb.Op) *peerpb.Op {
	if slices.ContainsFunc(calls, IsWrite) {
		return &peerpb.Op{Kind: pb.Kind_KIND_TXN, Tenant: tenant, Calls: calls}
	}
	return &peerpb.Op{Kind: pb.Kind_KIND_READ_TXN, Tenant: tenant, Calls: calls}
}

// CallError says which call of a transaction is invalid.
type CallError struct {
	Index int
	Err   error
}

func (e *CallError) Error() string { return fmt.Sprintf("call %d: %v", e.Index, e.Err) }

// Invalid returns the result of an operation that cannot be carried out as it stands.
func Invalid(why error) *pb.Result {
	result := Refusal(pb.Code_CODE_INVALID, why.Error())
	if call, ok := errors.AsType[*CallError](why); ok {
		result.Index = new(uint32(call.Index))
	}
	return result
}

// CheckTxnCalls refuses a transaction that has more calls than a limit.
func CheckTxnCalls(calls, limit int) error {
	if calls > limit {
		return fmt.Errorf("the transaction has %d calls; the limit is %d", calls, limit)
	}
	return nil
}

// checkTxn also empties each call's tenant, and gives the transaction a key if it has none.
func checkTxn(op *peerpb.Op) error {
	if err := CheckTxnCalls(len(op.Calls), MaxTxnCalls); err != nil {
		return err
	}
	bytes := 0
	for i, call := range op.Calls {
		if err := checkCall(op, call); err != nil {
			return &CallError{i, err}
		}
		if bytes += len(call.Key) + len(call.Value); call.Tenant != "" {
			call.Tenant = ""
		}
	}
	if bytes > MaxMessageBytes {
		return fmt.Errorf("the transaction's keys and values are %d bytes; the limit is %d (3 MiB)", bytes, MaxMessageBytes)
	}
	if len(op.Key) == 0 {
		op.Key = op.Calls[0].Key
	}
	return checkKeyed(op)
}

func checkCall(txn, call *peerpb.Op) error {
	switch {
	case !InTxn.Of(call.Kind) || len(call.Calls) > 0 || call.Scan != nil:
		return errors.New("it is not a get, put, delete, expire, increment, add or check")
	case IsWrite(call) && !IsWrite(txn):
		return errors.New("it writes, in a transaction that only reads")
	case call.Tenant != "" && call.Tenant != txn.Tenant:
		return errors.New("it names another tenant than its transaction")
	case call.RequestId != "":
		return errors.New("it has a request_id, which only the whole transaction may have")
	case call.MaxStaleness != nil:
		return errors.New("it has a max_staleness, but a transaction never reads stale values")
	case call.Lane != 0 || call.VersionFloor != 0 || call.Generation != 0 || call.Absorbed != 0:
		return errors.New("it has a lane, version_floor, generation or absorbed, which only nodes work out")
	case call.Kind == pb.Kind_KIND_CHECK && call.IfVersion == nil:
		return errors.New("a check needs if_version")
	case len(call.Value) > MaxValueBytes:
		return CheckValueSize(uint64(len(call.Value)))
	}
	return checkKeyed(call)
}

// CallAddress returns the address of one of an operation's calls.
func CallAddress(op, call *peerpb.Op) keyspace.Address {
	return keyspace.Encode(keyspace.Tenant(op.Tenant), keyspace.Lane(call.Lane), call.Key)
}

// MayDecideFor reports whether an address can be the decider of an intent on another: it is a key of the same tenant.
func MayDecideFor(decider, intent keyspace.Address) bool {
	return decider.Whole() && decider.Tenant() == intent.Tenant()
}

// ValueBytes returns the size of the values that a result carries, a transaction's included.
func ValueBytes(result *pb.Result) int {
	bytes := len(result.GetValue())
	for _, one := range result.GetResults() {
		bytes += len(one.Value)
	}
	return bytes
}

// ResultBytes returns at least what a result's parts of varying size take in a message.
func ResultBytes(result *pb.Result) int {
	const callBytes = 64
	return ValueBytes(result) + callBytes*len(result.Results) + len(result.Message) + result.Scan.SizeVT() + result.Hint.SizeVT()
}

// ReadsTooMuch is the failure of the call that takes a transaction's values past MaxTxnReadBytes.
func ReadsTooMuch(index uint32) *pb.Result {
	return Invalid(&CallError{int(index), fmt.Errorf("its value takes those that the transaction reads or changes the expiry of past the limit of %d bytes", MaxTxnReadBytes)})
}

// EarlierFailure returns whichever result is of the earlier call that failed, or nil if neither is a failure.
func EarlierFailure(a, b *pb.Result) *pb.Result {
	switch aFailed, bFailed := a.GetCode() != pb.Code_CODE_OK, b.GetCode() != pb.Code_CODE_OK; {
	case aFailed && (!bFailed || a.GetIndex() <= b.GetIndex()):
		return a
	case bFailed:
		return b
	}
	return nil
}

// Mismatch explains why a key that is at a version, or absent at 0, fails a condition.
func Mismatch(wanted, version uint64) string {
	switch {
	case version == wanted:
		return "the key's expiry has changed"
	case version == 0:
		return fmt.Sprintf("the key is absent, not at version %d", wanted)
	case wanted == 0:
		return fmt.Sprintf("the key exists, at version %d", version)
	}
	return fmt.Sprintf("the key is at version %d, not %d", version, wanted)
}

// KeepsValues reports whether an operation decides a transaction that writes and also reads values. Its
// result is stored for retries, so it needs room even if its writes do not.
func KeepsValues(op *peerpb.Op) bool {
	if op.Step.GetKind() != peerpb.TxnStep_KIND_DECIDE || op.Step.ReadOnly {
		return false
	}
	return ValueBytes(op.Step.Prepared) > 0 || slices.ContainsFunc(op.Calls, func(call *peerpb.Op) bool { return call.Kind == pb.Kind_KIND_GET })
}

var dropped = Refusal(pb.Code_CODE_UNKNOWN, "too many replies were waiting to be sent")

// Shed returns what may be sent in place of a large result that there is no room for, or else nil. A read
// gets the refusal that is given. A transaction may have been applied, so its sender has to ask again.
func Shed(result, refusal *pb.Result) *pb.Result {
	switch {
	case len(result.Value) > 0 || result.Scan != nil:
		return refusal
	case ValueBytes(result) > 0:
		return dropped
	}
	return nil
}
