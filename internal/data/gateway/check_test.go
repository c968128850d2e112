package gateway

import (
	"testing"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAClientCannotSetWhatIsForNodes(t *testing.T) {
	op := &pb.Op{
		Kind: pb.Kind_KIND_PUT, Key: []byte("k"), Writer: 1, Sequence: 1,
		Caller: "another", Counted: true, Restored: true, UnlessRepeat: new(pb.Result), Absorbed: 7,
	}
	if err := checkStreamed(op, time.Now()); err != nil || op.Caller != "" || op.Counted || op.Restored || op.UnlessRepeat != nil || op.Absorbed != 0 {
		t.Errorf("the check left %v (%v)", op, err)
	}
}
