package admission

import (
	"maps"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxCrowds = 16
	// A crowd is forgotten once it has not been refused for this long.
	releaseAfter = 5 * time.Second
)

// crowd is a tenant, caller or key whose operations were refused because they filled the queue.
type crowd struct {
	refuser   refuser
	traffic   traffic
	refusedAt time.Duration
	crowding
}

// crowding is the state of the queue when a crowd was first refused.
type crowding struct {
	// share is the part of the queue that belonged to the crowd's tenant. wait is how long the whole
	// queue would take to drain.
	share float64
	wait  time.Duration
}

// crowds remembers the scopes that were refused lately, so that the node can report them.
type crowds map[Scope]*crowd

func (all crowds) refuse(now time.Duration, scope Scope, calls int, state crowding, retryAfter time.Duration) *pb.Result {
	c := all[scope]
	if c == nil {
		scope = scope.detached()
		c = &crowd{refuser: newRefuser(scope, pb.Throttled_CAUSE_OVERLOAD, scope.noun()+" is overloading the node"), crowding: state}
		if len(all) < maxCrowds {
			all[scope] = c
		}
	}
	c.traffic.refused, c.refusedAt = c.traffic.refused+float64(calls), now
	return c.refuser.refuse(retryAfter)
}

func (all crowds) admit(r Request, calls int) {
	for scope, c := range all {
		if scope.holds(r) {
			c.traffic.admitted += float64(calls)
		}
	}
}

func (all crowds) tick(now, elapsed time.Duration) {
	maps.DeleteFunc(all, func(_ Scope, c *crowd) bool {
		c.traffic.tick(elapsed)
		return now-c.refusedAt > releaseAfter
	})
}
