package controller

import (
	"context"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestASlowMemberDelaysOnlyItsOwnPush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		pushed := map[keyspace.NodeID][]uint64{}
		c := newController(t.Context(), nil, Config{Node: 1, Clock: clock.New(nil), Linked: func(node keyspace.NodeID) bool { return node != 4 },
			Push: func(ctx context.Context, to keyspace.NodeID, request *peerpb.PushRequest) {
				mu.Lock()
				pushed[to] = append(pushed[to], request.GetState().GetRevision())
				mu.Unlock()
				if to == 3 {
					<-ctx.Done()
				}
			}})
		go c.pusher.run()
		for revision := range uint64(3) {
			c.view.mu.Lock()
			c.view.state = &peerpb.ClusterState{Revision: revision + 1, Members: []*peerpb.Member{{Id: 2}, {Id: 3}, {Id: 4}}}
			c.view.mu.Unlock()
			c.pusher.due.Raise()
			synctest.Wait()
		}
		time.Sleep(pushTimeout)
		synctest.Wait()
		if want := (map[keyspace.NodeID][]uint64{2: {1, 2, 3}, 3: {1, 3}}); !reflect.DeepEqual(pushed, want) {
			t.Errorf("the revisions pushed were %v; want %v", pushed, want)
		}
	})
}
