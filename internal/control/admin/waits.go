package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// intentTimeout is how long Explain waits for a key's leader to say whether the key has an intent.
const intentTimeout = time.Second

// waitsByKey adds up the live nodes' reports, since a key's leader may have changed.
func waitsByKey(o *controller.Overview) map[keyspace.Address]*pb.KeyWait {
	waits := map[keyspace.Address]*pb.KeyWait{}
	for node, report := range o.Reports {
		if !o.IsLive(node) {
			continue
		}
		for _, wait := range report.GetWaits() {
			address := keyspace.Address(wait.GetAddress())
			if waits[address] == nil {
				tenant, _, key := address.Decode()
				waits[address] = &pb.KeyWait{Tenant: string(tenant), Key: key}
			}
			waits[address].WritesPerS += float64(wait.GetWrites())
			waits[address].SecondsPerS += float64(wait.GetSeconds())
		}
	}
	return waits
}

func longestWaits(o *controller.Overview) []*pb.KeyWait {
	return first(slices.SortedFunc(maps.Values(waitsByKey(o)), func(a, b *pb.KeyWait) int {
		return cmp.Or(cmp.Compare(b.SecondsPerS, a.SecondsPerS), cmp.Compare(a.Tenant, b.Tenant), slices.Compare(a.Key, b.Key))
	}))
}

// explainTransactions says whether a transaction holds the key that is stored at home, and what has waited for it.
func explainTransactions(ctx context.Context, response *pb.ExplainResponse, host *partition.Host, o *controller.Overview, home keyspace.Address) {
	response.Wait = waitsByKey(o)[home]
	ctx, cancel := context.WithTimeout(ctx, intentTimeout)
	defer cancel()
	p, _ := o.Owner(home)
	intents, answered := host.IntentsOn(ctx, p.Leader, p.ID, keyspace.Range{Start: home, End: home.Next()})
	if response.IntentUnknown = !answered; len(intents) == 0 {
		return
	}
	decider := keyspace.Address(intents[0].GetAttempt().GetDecider())
	_, _, key := decider.Decode()
	deciding, _ := o.Owner(decider)
	response.Intent = &pb.IntentStatus{
		Age: durationpb.New(time.Duration(intents[0].GetAge())), Writes: intents[0].GetWrites(),
		DeciderKey: key, DeciderPartition: uint64(deciding.ID), DeciderLeader: uint64(deciding.Leader),
	}
}
