package partition

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestPartitionIsCountedAgainAfterAClear(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "value")
	sizes := l.leader("k").owner("k").sizes
	counted := func(keys int64) func() bool {
		return func() bool { c := sizes.Current(); return c != nil && c.Keys == keys }
	}
	l.eventually("the key is counted", counted(1))
	l.change("k", &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Clear{Clear: &peerpb.Clear{Tenant: "t"}}})
	l.eventually("the partition is counted as empty", counted(0))
}
