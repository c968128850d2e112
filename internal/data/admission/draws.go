package admission

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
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

// ownerOf picks the node that keeps a limit's bucket. It uses rendezvous hashing, so that nodes that
// see the same members agree, and a member that comes or goes moves few buckets.
func ownerOf(id LimitID, live []keyspace.NodeID) (owner keyspace.NodeID) {
	var best uint64
	for _, node := range live {
		if score := rand.NewPCG(uint64(id), uint64(node)).Uint64(); score >= best {
			owner, best = node, score
		}
	}
	return owner
}

// drawBatch is the draws that go to one owner, and the limit that each draw is for.
type drawBatch struct {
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
		for owner, e := range a.dueDraws(live) {
			a.workers.Go(func() { a.drawFrom(e, owner, len(live)) })
		}
		time.Sleep(drawPause)
	}
}

func (a *Admitter) dueDraws(live []keyspace.NodeID) map[keyspace.NodeID]drawBatch {
	dueDraws, now := map[keyspace.NodeID]drawBatch{}, a.uptime()
	for id, l := range a.limits.Load().byID {
		l.mu.Lock()
		for _, bytes := range []bool{false, true} {
			if draw := l.allowance(bytes).nextDraw(now); draw != nil {
				draw.Limit, draw.Bytes = uint64(id), bytes
				owner := ownerOf(id, live)
				dueDraws[owner] = drawBatch{append(dueDraws[owner].limits, l), append(dueDraws[owner].draws, draw)}
			}
		}
		l.mu.Unlock()
	}
	return dueDraws
}

// drawFrom sends a batch of draws to their owner. If the owner cannot answer, this node allows itself
// an equal part of each rate.
func (a *Admitter) drawFrom(e drawBatch, owner keyspace.NodeID, liveNodes int) {
	shares := a.ask(owner, &peerpb.DrawRequest{Draws: e.draws})
	now := a.uptime()
	for i, l := range e.limits {
		l.mu.Lock()
		own, draw := l.allowance(e.draws[i].Bytes), e.draws[i]
		if len(shares) == len(e.draws) && !shares[i].Unknown {
			own.settle(now, draw, shares[i])
		} else {
			nodes := float64(liveNodes)
			part := pace{own.rate / nodes, max(1, own.burst/nodes)}
			// A large debt would take this part too long to repay, so the rest waits for the owner.
			draw.Owed = min(draw.Owed, part.burst)
			own.settle(now, draw, own.fallback.draw(now, part, a.config.Node, draw))
		}
		l.mu.Unlock()
	}
}

func (a *Admitter) ask(owner keyspace.NodeID, request *peerpb.DrawRequest) []*peerpb.Share {
	if owner == a.config.Node {
		return a.Draw(owner, request).Shares
	}
	ctx, cancel := context.WithTimeout(a.ctx, drawTimeout)
	defer cancel()
	response, _ := a.config.Peers.Draw(ctx, owner, request) // no shares is answer enough
	return response.GetShares()
}

// Draw answers a node that wants tokens from this node's buckets, or that asks how much some tenants
// store here.
func (a *Admitter) Draw(by keyspace.NodeID, request *peerpb.DrawRequest) *peerpb.DrawResponse {
	response, table := &peerpb.DrawResponse{Storage: a.quotas.Report(request.StorageOf)}, a.limits.Load()
	for _, draw := range request.Draws {
		share := &peerpb.Share{Unknown: true}
		if l := table.byID[LimitID(draw.Limit)]; l != nil && l.allowance(draw.Bytes) != nil {
			l.mu.Lock()
			own := l.allowance(draw.Bytes)
			share = own.owned.draw(a.uptime(), own.pace, by, draw)
			l.mu.Unlock()
		}
		response.Shares = append(response.Shares, share)
	}
	return response
}
