package gateway

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// A reflex is a remedy for one key that a node begins by itself, as soon as it sees the key surge
// among its own requests. Its replies then carry the remedy's hint. Clients follow the hint to other
// nodes, and those join the reflex when the same hint comes back on an operation that they forwarded.
// Spreading and funnelling change no data and no guarantee, so nobody has to agree first.
//
// The node reports its reflexes. If the key is hot for the whole cluster, the controller takes the
// remedy over, records it and later releases it. Otherwise the reflex ends with the surge.

const (
	// A reflex ends this long after the key last surged on this node, or after the node joined it.
	reflexLife = 2 * time.Second
	// maxReflexes bounds the reflexes of one node.
	maxReflexes = 64
)

// ReflexPolicy says which reflexes a node may have. The zero value allows none.
type ReflexPolicy struct {
	SpreadReads, FunnelWrites bool
	// Floor is the heat below which no key is hot.
	Floor hotspot.Heat
}

// reflexKey names the spreading of a key's reads or, with writes, the funnelling of its writes.
type reflexKey struct {
	address keyspace.Address
	writes  bool
}

type reflex struct {
	// own is set once the node has seen the surge itself, and has not just joined another node's reflex.
	own  bool
	ends *time.Timer
}

func (p ReflexPolicy) allows(key reflexKey) bool {
	return key.writes && p.FunnelWrites || !key.writes && p.SpreadReads
}

// cover reports whether the controller's remedies make a reflex needless.
func (r Remedies) cover(key reflexKey) bool {
	if key.writes {
		return slices.Contains(r.Funnelled, key.address)
	}
	return slices.Contains(r.SpreadKeys, key.address)
}

// surged begins or prolongs the reflex that a surge calls for, if any.
func (t *RemedyTable) surged(surge hotspot.Surge) {
	if spread, funnel := surge.Reflex(t.current.Load().policy.Floor); spread || funnel {
		t.begin(reflexKey{surge.Address, funnel}, true)
	}
}

// join follows the hint in another node's result. It reports whether the remedy is now in force here.
func (t *RemedyTable) join(key reflexKey) bool {
	now := t.current.Load()
	if _, spread := now.keys[key.address]; spread && !key.writes || key.writes && now.funnels[key.address] != nil {
		return true
	}
	return now.policy.allows(key) && t.begin(key, false)
}

func (t *RemedyTable) begin(key reflexKey, own bool) (inForce bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.reflexes[key]
	switch {
	case t.set.cover(key):
		return true
	case r != nil:
		r.ends.Reset(reflexLife)
	case !t.set.Reflexes.allows(key) || len(t.reflexes) >= maxReflexes:
		return false
	default:
		r = new(reflex)
		r.ends, t.reflexes[key] = time.AfterFunc(reflexLife, func() { t.end(key, r) }), r
		t.publish()
	}
	if own && !r.own {
		if r.own = true; key.writes {
			t.funnelsBegun++
		} else {
			t.spreadsBegun++
		}
	}
	return true
}

func (t *RemedyTable) end(key reflexKey, r *reflex) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reflexes[key] == r {
		delete(t.reflexes, key)
		t.publish()
	}
}

// Reflexes returns the node's own reflexes that are in force, for its report.
func (t *RemedyTable) Reflexes() (own []*peerpb.Reflex) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, r := range t.reflexes {
		if r.own {
			own = append(own, &peerpb.Reflex{Address: []byte(key.address), Writes: key.writes})
		}
	}
	return own
}

// ReflexesBegun counts the node's own reflexes since it started.
func (t *RemedyTable) ReflexesBegun() (spreads, funnels uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.spreadsBegun, t.funnelsBegun
}
