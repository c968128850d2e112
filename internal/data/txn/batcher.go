package txn

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A batcher holds at most so many endings in all and for one partition, and drops any more.
	maxWaitingEndings   = 1 << 18
	maxPartitionEndings = 1 << 14
	// One step takes endings until it has stepBytes.
	stepBytes = 256 << 10
	// An ending is dropped once its partition has turned out to be another maxRegroupings times.
	maxRegroupings = 5
	regroupRest    = 10 * time.Millisecond
)

// ending is one item of a resolve or a forget. done, if set, is called once it has been applied.
type ending struct {
	*peerpb.Ending
	done        func()
	regroupings int
}

// batcher sends endings to their partitions. It has one step at each partition at a time, and whatever
// comes meanwhile makes up the next. So a partition that is down delays no other.
type batcher struct {
	*node
	kind peerpb.TxnStep_Kind
	rest time.Duration

	mu sync.Mutex
	// waiting has an entry for each partition that a goroutine is sending to. Endings whose partitions
	// are not known are under 0.
	waiting map[keyspace.PartitionID][]ending
	count   int
}

func newBatcher(n *node, kind peerpb.TxnStep_Kind, rest time.Duration) *batcher {
	return &batcher{node: n, kind: kind, rest: rest, waiting: map[keyspace.PartitionID][]ending{}}
}

func (b *batcher) add(endings ...ending) {
	directory := b.Router.Directory()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range endings {
		if b.count >= maxWaitingEndings {
			return
		}
		var id keyspace.PartitionID
		if owner := directory.Find(keyspace.Position{Address: keyspace.Address(e.Address)}); owner != nil {
			id = owner.ID
		}
		queue, sending := b.waiting[id]
		if len(queue) >= maxPartitionEndings {
			continue
		}
		if sending || b.tasks.Spawn(func() { b.sendAll(id) }) {
			b.waiting[id], b.count = append(queue, e), b.count+1
		}
	}
}

func (b *batcher) sendAll(id keyspace.PartitionID) {
	for batch := b.take(id); len(batch) > 0; batch = b.take(id) {
		step := &peerpb.TxnStep{Kind: b.kind, Endings: make([]*peerpb.Ending, len(batch))}
		for i, e := range batch {
			step.Endings[i] = e.Ending
		}
		ctx, cancel := context.WithTimeout(b.tasks.Context(), stepTimeout)
		result := b.Router.DoAt(ctx, stepAt(batch[0].Address, step))
		cancel()
		switch result.Code {
		case pb.Code_CODE_OK:
			for _, e := range batch {
				if e.done != nil {
					e.done()
				}
			}
		case pb.Code_CODE_START_OVER:
			b.regroup(batch)
		default:
			b.drop(id)
		}
		if b.rest > 0 {
			syncx.Sleep(b.tasks.Context(), b.rest)
		}
	}
}

// take returns a partition's next batch. If there is none, the next add starts another goroutine.
func (b *batcher) take(id keyspace.PartitionID) []ending {
	b.mu.Lock()
	defer b.mu.Unlock()
	queue, n := b.waiting[id], 0
	for bytes := 0; n < len(queue) && bytes < stepBytes; n++ {
		bytes += queue[n].SizeVT()
	}
	if b.waiting[id], b.count = queue[n:], b.count-n; n == 0 {
		delete(b.waiting, id)
	}
	return queue[:n:n]
}

// drop gives up on all that waits for a partition that cannot be reached. Leaders find it again.
func (b *batcher) drop(id keyspace.PartitionID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting[id], b.count = nil, b.count-len(b.waiting[id])
}

// regroup takes back a batch whose addresses do not share a partition after all.
func (b *batcher) regroup(batch []ending) {
	b.Router.Refresh()
	syncx.Sleep(b.tasks.Context(), regroupRest<<batch[0].regroupings)
	for _, e := range batch {
		if e.regroupings++; e.regroupings <= maxRegroupings {
			b.add(e)
		}
	}
}
