package partition

import (
	"fmt"
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// rows counts the records, expiries and remembered requests on a node's disk.
func (n *labNode) rows() (counts [3]int) {
	view := n.config.Store.View()
	defer view.Close()
	for range view.Records(keyspace.UserRange, false) {
		counts[0]++
	}
	counts[1] = len(maps.Collect(view.Expiries(keyspace.UserRange)))
	counts[2] = len(maps.Collect(view.Requests(storage.Request{Address: keyspace.UserRange.Start}, keyspace.UserRange.End)))
	return counts
}

func TestExpiredKeysAndRequestIDsLeaveEveryDisk(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	expiring := func(key string, ttl time.Duration) *peerpb.Op {
		op := l.putOp(key, "v")
		op.Ttl, op.RequestId = int64(ttl), "id"
		return op
	}
	l.do(expiring("lasting", time.Hour))
	l.do(expiring("renewed", time.Minute))
	l.put("renewed", "for good")
	const brief = 2*maintenance.SweepRemovals + 1 // more than one entry removes
	var results []<-chan *pb.Result
	leader := l.leader("k")
	for i := range brief {
		results = append(results, leader.submit(expiring(strconv.Itoa(i), time.Minute)))
	}
	for _, result := range results {
		l.await(result)
	}
	wantRows := func(want [3]int) {
		t.Helper()
		for _, n := range l.up() {
			l.eventually(fmt.Sprintf("node %d has %v rows", n.id, want), func() bool { return n.rows() == want })
		}
	}
	wantRows([3]int{brief + 2, brief + 2, brief + 2})

	l.setClocks(9 * time.Minute)
	wantRows([3]int{2, 1, brief + 2})
	l.setClocks(11 * time.Minute)
	wantRows([3]int{2, 1, 0})
	l.wantValue("renewed", "for good")
}

// setClocks puts all wall clocks so far ahead, and has the cluster's time follow.
func (l *lab) setClocks(ahead time.Duration) {
	l.t.Helper()
	l.skew.Store(int64(ahead))
	clock := l.leader("k").config.Clock
	l.eventually("the clock is reset", func() bool {
		_, err := clock.Reset()
		return err == nil && (time.Until(clock.Now())-ahead).Abs() < time.Second
	})
}
