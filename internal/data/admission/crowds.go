package admission

import (
	"maps"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const maxCrowds = 16

// crowd is a scope that has had operations refused for sending more than the node gets through.
type crowd struct {
	refuser   refuser
	traffic   traffic
	refusedAt time.Duration
	crowding
}

// crowding is how things stood when a crowd was first refused.
type crowding struct {
	// share is its tenant's part of what waited, and wait how long all that would take.
	share float64
	wait  time.Duration
}

// crowds remembers who was refused of late, so that it can be reported. The zero value is empty.
type crowds struct{ byScope map[Scope]*crowd }

func (all *crowds) refuse(now time.Duration, scope Scope, calls int, state crowding, retryAfter time.Duration) *pb.Result {
	c := all.byScope[scope]
	if c == nil {
		scope = scope.detached()
		c = &crowd{refuser: overloadRefuser(scope), crowding: state}
		if all.byScope == nil {
			all.byScope = map[Scope]*crowd{}
		}
		if len(all.byScope) < maxCrowds {
			all.byScope[scope] = c
		}
	}
	c.traffic.refused, c.refusedAt = c.traffic.refused+float64(calls), now
	return c.refuser.refuse(retryAfter)
}

func (all *crowds) admit(r Request, calls int) {
	for scope, c := range all.byScope {
		if scope.holds(r) {
			c.traffic.admitted += float64(calls)
		}
	}
}

func (all *crowds) tick(now, elapsed time.Duration) {
	maps.DeleteFunc(all.byScope, func(_ Scope, c *crowd) bool {
		c.traffic.tick(elapsed)
		return now-c.refusedAt > releaseAfter
	})
}
