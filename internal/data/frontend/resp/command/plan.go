package command

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Plan is a request as plain calls, which take effect together. A request that is refused as it stands has none.
type Plan struct {
	Calls []*peerpb.Op
	// Reply takes a result for each call. Only a plan's sole call can have failed a condition.
	Reply func(results []*pb.Result) wire.Reply
}

// planner reports false if the request needs a view.
type planner func(args Args, now time.Time) (Plan, bool)

// Clock gives the cluster's time.
type Clock interface{ Now() time.Time }

// Plan returns the plan for a request that the command takes, or reports false if it needs a view.
func (c *Command) Plan(args Args, clock Clock) (Plan, bool) {
	keys := c.KeysOf(args)
	switch refusal := checkSizes(keys, args); {
	case refusal.Failed():
		return Answer(refusal), true
	case c.plan != nil:
		return c.plan(args, clock.Now())
	case c.Is(Writes | Lists):
		return Plan{}, false
	}
	return Plan{callsOn(pb.Kind_KIND_GET, keys), func(results []*pb.Result) wire.Reply {
		read := make(snapshot, len(keys))
		for i, key := range keys {
			read[string(key)] = view.RecordOf(results[i])
		}
		v := view.New(read, clock.Now)
		reply := c.run(Env{View: v}, args)
		if err := v.Err(); err != nil {
			return wire.Error("ERR " + err.Error())
		}
		return reply
	}}, true
}

// Answer returns a plan that makes no calls.
func Answer(reply wire.Reply) Plan {
	return Plan{Reply: func([]*pb.Result) wire.Reply { return reply }}
}

func callsOn(kind pb.Kind, keys [][]byte) []*peerpb.Op {
	calls := make([]*peerpb.Op, len(keys))
	for i, key := range keys {
		calls[i] = &peerpb.Op{Kind: kind, Key: key}
	}
	return calls
}

// snapshot is a view's source that has all the keys of one command, and no others.
type snapshot map[string]view.Record

func (s snapshot) Read(keys [][]byte) ([]view.Record, error) {
	records := make([]view.Record, len(keys))
	for i, key := range keys {
		records[i] = s[string(key)]
	}
	return records, nil
}

func (snapshot) List(_, _ []byte, _ int) ([][]byte, error) {
	panic("command: a command that lists keys was given a plan")
}

func countFound(results []*pb.Result) wire.Reply {
	found := 0
	for _, result := range results {
		if result.Found {
			found++
		}
	}
	return wire.Integer(found)
}
