package consensus

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// The seed fixes the sequence of faults. How goroutines interleave is still up to the scheduler.
func TestPromisesHoldUnderLostRepeatedAndReorderedMessagesAndCrashes(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			voters := []keyspace.NodeID{1, 2, 3, 4, 5}[:3+2*(seed%2)]
			withRunning(t, voters, func(c *cluster) {
				c.route.Store(new(unreliable(rand.New(rand.NewPCG(seed, 1)))))
				load := &workload{cluster: c}
				steps := []func(*testNode){load.write, load.read}
				if seed >= 3 { // several entries and rounds are under way at once
					c.latency.Store(int64(10 * time.Millisecond))
					steps = append(steps, load.write, load.write, load.read)
				}
				ctx, stop := context.WithCancel(c.t.Context())
				var clients sync.WaitGroup
				for _, id := range voters {
					for _, step := range steps {
						clients.Go(func() {
							for syncx.Sleep(ctx, 40*time.Millisecond) {
								step(c.node(id))
							}
						})
					}
				}
				random := rand.New(rand.NewPCG(seed, 2))
				for range 12 {
					c.injectFault(random)
				}
				stop()
				clients.Wait()

				c.tamper(func(keyspace.NodeID, *peerpb.Message) {})
				c.commit("last")
				c.settle()
				load.check()
			})
		})
	}
}

// unreliable loses some messages, repeats some, and holds some back until others have overtaken them.
func unreliable(random *rand.Rand) func(_, _ keyspace.NodeID, _ *peerpb.Message) []time.Duration {
	var mu sync.Mutex
	return func(_, _ keyspace.NodeID, _ *peerpb.Message) []time.Duration {
		mu.Lock()
		defer mu.Unlock()
		soon, late := time.Duration(random.Int64N(int64(10*time.Millisecond))), time.Duration(random.Int64N(int64(3*time.Second)))
		switch percent := random.IntN(100); {
		case percent < 2:
			return nil
		case percent < 12:
			return []time.Duration{soon, late}
		case percent < 16:
			return []time.Duration{late / 10}
		}
		return []time.Duration{soon}
	}
}

// injectFault does harm for up to some seconds, and leaves all nodes up and connected.
func (c *cluster) injectFault(random *rand.Rand) {
	nodes, leader := c.up(), c.leader()
	victim, lasting := nodes[random.IntN(len(nodes))], time.Duration(random.Int64N(int64(4*time.Second)))
	if random.IntN(2) == 0 {
		victim = leader
	}
	switch random.IntN(6) {
	case 0, 1:
		c.isolated.Store(uint64(victim.ID))
		time.Sleep(lasting)
		c.isolated.Store(0)
	case 2:
		victim.crash()
		time.Sleep(lasting)
		c.start(victim.ID)
	case 3:
		for _, n := range nodes {
			n.crash()
		}
		for _, n := range nodes {
			c.start(n.ID)
		}
	case 4: // the victim will need a snapshot
		victim.crash()
		time.Sleep(lasting)
		for _, n := range c.up() {
			n.truncate()
		}
		c.start(victim.ID)
	case 5:
		if victim != leader {
			_ = leader.group().Transfer(c.t.Context(), member(victim.ID)) // it may well fail
		}
	}
	time.Sleep(time.Second)
}

// workload proposes and reads at every node, whether or not it leads.
type workload struct {
	*cluster
	proposed, leaderReads, followerReads atomic.Int64

	ackMu   sync.Mutex
	acked   []string
	refused []string       // those that were said not to have been proposed
	highest keyspace.Index // of those acknowledged
}

func (w *workload) write(n *testNode) {
	if !n.up.Load() {
		return
	}
	value := fmt.Sprint(w.proposed.Add(1))
	outcome, err := n.group().Propose(n.ctx, []byte(value))
	w.ackMu.Lock()
	defer w.ackMu.Unlock()
	if index, _ := outcome.(keyspace.Index); err == nil && n.up.Load() {
		w.acked, w.highest = append(w.acked, value), max(w.highest, index)
	} else if NotProposed(err) {
		w.refused = append(w.refused, value)
	}
}

func (w *workload) read(n *testNode) {
	w.ackMu.Lock()
	acked := w.highest
	w.ackMu.Unlock()
	if index, _, ok := n.leaderIndex(); ok {
		if w.leaderReads.Add(1); index < acked {
			w.t.Errorf("node %d gave the read index %d after entry %d was acknowledged", n.ID, index, acked)
		}
	} else if n.group().Reads.CatchUp() {
		if w.followerReads.Add(1); n.State().Applied < acked {
			w.t.Errorf("node %d would be read at entry %d after entry %d was acknowledged", n.ID, n.State().Applied, acked)
		}
	}
}

func (w *workload) check() {
	want, times := w.leader().state.Load().values, map[string]int{}
	for _, n := range w.up() {
		if got := n.state.Load().values; !slices.Equal(got, want) {
			w.t.Errorf("node %d has applied %v, and the leader %v", n.ID, got, want)
		}
	}
	for _, value := range want {
		times[value]++
	}
	for wantTimes, values := range [][]string{0: w.refused, 1: w.acked} {
		for _, value := range values {
			if times[value] != wantTimes {
				w.t.Errorf("proposal %s was applied %d times, want %d", value, times[value], wantTimes)
			}
		}
	}
	done := fmt.Sprintf("%d proposals were acknowledged, leaders gave %d read indexes and followers caught up %d times, in %d terms",
		len(w.acked), w.leaderReads.Load(), w.followerReads.Load(), w.leader().group().Term())
	if w.t.Log(done); min(int64(len(w.acked)), w.leaderReads.Load(), w.followerReads.Load()) < 10 {
		w.t.Error("that is too little to show anything")
	}
}
