package admission

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// drawPause is the least time between two rounds of draws.
	drawPause   = 20 * time.Millisecond
	drawTimeout = 500 * time.Millisecond
)

// Peers is the other members, for drawing on the buckets that they keep.
type Peers interface {
	// Live returns the members that are up, this one included.
	Live() []keyspace.NodeID
	Draw(context.Context, keyspace.NodeID, *peerpb.DrawRequest) (*peerpb.DrawResponse, error)
}

// limitTable is the limits in force. It is never changed in place.
type limitTable struct {
	byID     map[LimitID]*limit
	byTenant map[string][]*limit
}

// SetLimits replaces the limits, which must not be changed afterwards. One that is as it
// was keeps its tokens. Each ends at its expire_time, whether or not it is taken away.
func (a *Admitter) SetLimits(specs []*pb.Limit) {
	a.setting.Lock()
	defer a.setting.Unlock()
	a.specs = specs
	a.rebuildLimits()
}

// rebuildLimits is called with setting held.
func (a *Admitter) rebuildLimits() {
	old, next := a.limits.Load(), &limitTable{map[LimitID]*limit{}, map[string][]*limit{}}
	for _, spec := range a.specs {
		if a.ended(spec) {
			continue
		}
		l := old.byID[LimitID(spec.Id)]
		if l == nil || !proto.Equal(l.spec, spec) {
			l = newLimit(a.uptime(), spec)
		}
		next.byID[LimitID(spec.Id)], next.byTenant[spec.Tenant] = l, append(next.byTenant[spec.Tenant], l)
	}
	a.limits.Store(next)
}

func (a *Admitter) ended(spec *pb.Limit) bool {
	return spec.ExpireTime != nil && !a.config.Now().Before(spec.ExpireTime.AsTime())
}

func (a *Admitter) tickLimits(elapsed time.Duration) {
	a.setting.Lock()
	defer a.setting.Unlock()
	anyEnded := false
	for _, l := range a.limits.Load().byID {
		anyEnded = anyEnded || a.ended(l.spec)
		l.mu.Lock()
		l.traffic.tick(elapsed)
		l.mu.Unlock()
		signal(a.drawDue)
	}
	if anyEnded {
		a.rebuildLimits()
	}
}

// charge takes an operation's tokens from all its limits, or from none.
func (a *Admitter) charge(limits []*limit, r Request) *pb.Result {
	now := a.uptime()
	for i, l := range limits {
		if !l.scope.holds(r) {
			continue
		}
		refusal, pressing := l.charge(now, r.Op)
		if pressing {
			signal(a.drawDue)
		}
		if refusal != nil {
			a.conclude(limits[:i], r, refusal)
			return refusal
		}
	}
	return nil
}

// conclude reports whether any of an operation's limits is being reached.
func (a *Admitter) conclude(limits []*limit, r Request, result *pb.Result) (anyReached bool) {
	now := a.uptime()
	for _, l := range limits {
		if l.scope.holds(r) {
			reached, pressing := l.conclude(now, r.Op, result)
			if anyReached = anyReached || reached; pressing {
				signal(a.drawDue)
			}
		}
	}
	return anyReached
}

// keeperOf picks by rendezvous hashing, so that nodes that see the same members agree,
// and one that comes or goes moves few buckets.
func keeperOf(id LimitID, live []keyspace.NodeID) (keeper keyspace.NodeID) {
	var best uint64
	for _, node := range live {
		if score := rand.NewPCG(uint64(id), uint64(node)).Uint64(); score >= best {
			keeper, best = node, score
		}
	}
	return keeper
}

// errand is the draws for one keeper, and the limit of each.
type errand struct {
	limits []*limit
	draws  []*peerpb.Draw
}

func (a *Admitter) drawLoop() {
	for {
		select {
		case <-a.drawDue:
		case <-a.ctx.Done():
			return
		}
		live := a.config.Peers.Live()
		for keeper, e := range a.errands(live) {
			a.workers.Go(func() { a.run(e, keeper, len(live)) })
		}
		time.Sleep(drawPause)
	}
}

func (a *Admitter) errands(live []keyspace.NodeID) map[keyspace.NodeID]errand {
	errands, now := map[keyspace.NodeID]errand{}, a.uptime()
	for id, l := range a.limits.Load().byID {
		l.mu.Lock()
		for _, bytes := range []bool{false, true} {
			if l.allowance(bytes) == nil {
				continue
			}
			if draw := l.allowance(bytes).nextDraw(now); draw != nil {
				draw.Limit, draw.Bytes = uint64(id), bytes
				keeper := keeperOf(id, live)
				errands[keeper] = errand{append(errands[keeper].limits, l), append(errands[keeper].draws, draw)}
			}
		}
		l.mu.Unlock()
	}
	return errands
}

// run makes some draws. If the keeper cannot answer, this node goes by an equal part of the rate.
func (a *Admitter) run(e errand, keeper keyspace.NodeID, liveNodes int) {
	shares := a.ask(keeper, &peerpb.DrawRequest{Draws: e.draws})
	now := a.uptime()
	for i, l := range e.limits {
		l.mu.Lock()
		own, draw := l.allowance(e.draws[i].Bytes), e.draws[i]
		if len(shares) == len(e.draws) && !shares[i].Unknown {
			own.settle(now, draw, shares[i])
		} else {
			nodes := float64(liveNodes)
			part := pace{own.rate / nodes, max(1, own.burst/nodes)}
			// A large debt would take this part too long to repay, so the rest waits for the keeper.
			draw.Owed = min(draw.Owed, part.burst)
			own.settle(now, draw, own.standIn.draw(now, part, a.config.Node, draw))
		}
		l.mu.Unlock()
	}
}

func (a *Admitter) ask(keeper keyspace.NodeID, request *peerpb.DrawRequest) []*peerpb.Share {
	if keeper == a.config.Node {
		return a.Draw(keeper, request).Shares
	}
	ctx, cancel := context.WithTimeout(a.ctx, drawTimeout)
	defer cancel()
	response, _ := a.config.Peers.Draw(ctx, keeper, request) // no shares is answer enough
	return response.GetShares()
}

// Draw answers a node that takes this one for the keeper of some limits.
func (a *Admitter) Draw(by keyspace.NodeID, request *peerpb.DrawRequest) *peerpb.DrawResponse {
	response, table := new(peerpb.DrawResponse), a.limits.Load()
	for _, draw := range request.Draws {
		share := &peerpb.Share{Unknown: true}
		if l := table.byID[LimitID(draw.Limit)]; l != nil && l.allowance(draw.Bytes) != nil {
			l.mu.Lock()
			own := l.allowance(draw.Bytes)
			share = own.kept.draw(a.uptime(), own.pace, by, draw)
			l.mu.Unlock()
		}
		response.Shares = append(response.Shares, share)
	}
	return response
}
