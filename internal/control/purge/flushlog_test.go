package purge

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestFlushesCannotCrowdOutOtherEvents(t *testing.T) {
	var log FlushLog
	now, admitted := time.Unix(0, 0), 0
	for i := range 10 * maxRecent {
		if log.admit(now, Flush{"FLUSHALL", keyspace.Tenant(fmt.Sprint("tenant", i/2))}) {
			admitted++
		}
	}
	first := Flush{"FLUSHALL", "tenant0"}
	if admitted != maxRecent || log.admit(now.Add(quietTime-1), first) || !log.admit(now.Add(quietTime), first) || len(log.recent) != 1 {
		t.Errorf("%d were admitted, and %d are remembered", admitted, len(log.recent))
	}
}
