package fsm

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

func TestAResetSetsAPartitionsTimeBackWithoutApplyingAnythingTwice(t *testing.T) {
	for name, catchUp := range map[string]func(*rig){
		"by an entry": func(*rig) {},
		"by a merge with a neighbour that has missed it": func(r *rig) {
			left, right := r.machines[0], r.machines[1]
			freeze := r.beginMerge(left, right)
			r.epoch--
			r.entry(right).Freeze(freeze)
			right.Commit(false)
			r.epoch++
			r.entry(left).Absorb(r.load(right.ID), right.Applied)
			r.machines = r.machines[:1]
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.split("m")
			right := r.now
			r.now = r.now.Add(365 * 24 * time.Hour)
			dropped := r.increment(1, 1)
			r.write(dropped)
			r.now = r.now.Add(time.Hour)
			named := r.increment(2, 1)
			named.RequestId = "x"
			r.write(named)

			r.now, r.epoch = right, 1
			catchUp(r)
			r.sweep()
			r.now = r.now.Add(time.Second)
			r.reload()
			repeat := r.increment(3, 1)
			repeat.RequestId = "x"
			if got := r.write(dropped); got.Code != pb.Code_CODE_BAD_STAMP {
				t.Errorf("a write that had been forgotten gave %v", got)
			}
			if got := r.write(named); got.Number != 2 {
				t.Errorf("a retry gave %v", got)
			}
			view := r.store.View()
			defer view.Close()
			for _, row := range view.Requests(storage.Request{Address: keyspace.UserRange.Start}, keyspace.UserRange.End) {
				due := storage.Timestamp(row.ExpireTime)
				if due > r.now.Add(requestLife) {
					t.Errorf("the request is remembered for %s", time.Duration(due-r.now))
				}
			}
			if again, fresh := r.write(repeat), r.write(r.increment(4, 1)); again.Number != 2 || fresh.Number != 3 {
				t.Errorf("a repeat gave %v, and a new write %v", again, fresh)
			}
		})
	}
}
