package goal

import (
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// splitBySize splits in half each partition that has grown past the split size.
type splitBySize struct{ idle }

func (splitBySize) Act(c *model.Cluster, plan *model.Plan) {
	limit := c.Policy.SplitBytes
	for _, p := range c.Partitions() {
		if limit <= 0 || p.SizeBytes <= limit || p.IsSystem() || !p.IsFree() || !p.HasOnlyVoters() {
			continue
		}
		if step := splitStep(p, "", p.Middle); len(step.SplitAt) > 0 {
			plan.Start(p, step, reason.TooLarge{Partition: p.ID, Size: sizeOf(p), Limit: reason.Bytes(limit), SplitKey: p.Middle})
		} else {
			plan.Note(p, reason.NoMiddleKey{Size: sizeOf(p)})
		}
	}
}

// splitStep returns a split at those of some keys that lie inside a partition, which may be none.
func splitStep(p *model.Partition, diagnosis hotspot.Diagnosis, keys ...keyspace.Address) placement.Step {
	step := p.NewStep(placement.Split)
	step.Diagnosis, step.SplitAt = diagnosis, inside(p.Range, keys)
	return step
}

// inside returns those of some keys that would divide a range.
func inside(r keyspace.Range, keys []keyspace.Address) []keyspace.Address {
	return slices.DeleteFunc(slices.Clone(keys), func(key keyspace.Address) bool { return key <= r.Start || key >= r.End })
}
