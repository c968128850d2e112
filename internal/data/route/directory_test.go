package route

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// sixNodes counts the maps that it is asked for.
type sixNodes struct {
	network
	asked   atomic.Int32
	refusal error
}

func (n *sixNodes) now() time.Time { return time.Now() }
func (n *sixNodes) close()         {}

func (n *sixNodes) maps() (fetches []mapFetch) {
	for range 6 {
		fetches = append(fetches, func(context.Context) (*pb.MapResponse, error) {
			n.asked.Add(1)
			return new(pb.MapResponse), n.refusal
		})
	}
	return fetches
}

func clientOf(t *testing.T, n *sixNodes) *Router {
	r := newRouter(n, 0)
	r.inClient = true
	close(r.life.wired)
	t.Cleanup(r.Close)
	return r
}

func TestHotKeysMakeAClientAskOneNodeUnlessThatFails(t *testing.T) {
	for want, refusal := range map[int32]error{1: nil, 7: errDown} {
		synctest.Test(t, func(t *testing.T) {
			n := &sixNodes{refusal: refusal}
			r := clientOf(t, n)
			for range 5 {
				r.discoverNodes()
				time.Sleep(time.Second)
			}
			if asked := n.asked.Load(); asked != want {
				t.Errorf("with nodes that answer %v, it asked for %d maps", refusal, asked)
			}
		})
	}
}

func TestAClientAsksForMapsOnlyOnceHintsHaveFailed(t *testing.T) {
	for outage, asks := range map[time.Duration]bool{hintTimeout / 2: false, 2 * hintTimeout: true} {
		synctest.Test(t, func(t *testing.T) {
			n, began := new(sixNodes), time.Now()
			r := clientOf(t, n)
			r.attempt = func(_ *peerpb.Op, _ int, done func(*pb.Result)) {
				if time.Since(began) < outage {
					done(operation.Refusal(pb.Code_CODE_MISROUTED, "no leader"))
				} else {
					done(new(pb.Result))
				}
			}
			if result := r.settle(t.Context(), put()); result.Code != pb.Code_CODE_OK || (n.asked.Load() > 0) != asks {
				t.Errorf("after %s without a leader, the result is %v and %d maps were asked for", outage, result, n.asked.Load())
			}
		})
	}
}
