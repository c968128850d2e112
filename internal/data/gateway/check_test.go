package gateway

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAPutCannotStandForOtherCalls(t *testing.T) {
	op := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: []byte("k"), Writer: 1, Sequence: 1, Absorbed: 7}
	if err := checkStreamed(op, time.Now()); err != nil || op.Absorbed != 0 {
		t.Errorf("the check left %v (%v)", op, err)
	}
}
