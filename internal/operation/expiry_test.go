package operation

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A restore does not wait for the active version, so its put would reach replicas that apply it differently.
func TestARestoredRecordCannotKeepAnExpiry(t *testing.T) {
	for _, test := range []struct {
		expireTime      int64
		restored, valid bool
	}{{KeepTTL, false, true}, {KeepTTL, true, false}, {KeepTTL - 1, false, false}, {0, true, true}, {1, true, true}} {
		op := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: []byte("k"), ExpireTime: test.expireTime, Restored: test.restored}
		if err := CheckOp(op); (err == nil) != test.valid {
			t.Errorf("%+v gives %v", test, err)
		}
	}
}
