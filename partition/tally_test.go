package partition

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type noPeers struct{}

func (noPeers) Live() []keyspace.NodeID { return []keyspace.NodeID{1} }
func (noPeers) Draw(context.Context, keyspace.NodeID, *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	return nil, errors.New("there is no such node")
}

func TestTheTallyOfALimitedTenantAgreesWithACount(t *testing.T) {
	l := startLab(t, 1)
	l.put("before", "the limit")
	n := l.leader("k")
	quotas := quota.New(quota.Config{Node: 1, Peers: noPeers{}, Stored: n.Stored, WaitingBytes: 1 << 20})
	quotas.Set(map[keyspace.Tenant]quota.Limit{"t": {Bytes: 1 << 30}})
	n.SetQuotas(quotas)
	var running sync.WaitGroup
	running.Go(func() { quotas.Run(t.Context()) })
	t.Cleanup(running.Wait)

	random := rand.New(rand.NewPCG(1, 2))
	for round := range 20 {
		if round == 10 {
			l.change("a", splitAt("m", 3))
			l.leader("z")
		}
		var results []<-chan *pb.Result
		for range 20 {
			op := l.putOp(fmt.Sprintf("%c%d", "az"[random.IntN(2)], random.IntN(4)), strings.Repeat("1", random.IntN(30)))
			op.Kind = []pb.Kind{pb.Kind_KIND_PUT, pb.Kind_KIND_PUT, pb.Kind_KIND_DELETE, pb.Kind_KIND_EXPIRE, pb.Kind_KIND_INCREMENT}[random.IntN(5)]
			op.RequestId, op.Ttl, op.Delta = []string{"", "", "x", "yy"}[random.IntN(4)], int64(random.IntN(2)), 1
			results = append(results, n.submit(op))
		}
		for _, result := range results {
			l.await(result)
		}
	}
	expiring := l.putOp("expiring", "soon")
	expiring.Ttl = int64(time.Nanosecond)
	l.do(expiring)
	l.eventually("the sweep has come, and the tallies add up to the count", func() bool {
		view := n.config.Store.View()
		defer view.Close()
		bytes, ranges := maintenance.CountRange(t.Context(), view, keyspace.HomesOf("t")).Largest[0].SizeBytes, n.Stored(quotas.Of("t"))
		return n.stored("expiring") == "" && len(ranges) == 2 && ranges[0].Bytes+ranges[1].Bytes == bytes
	})
}
