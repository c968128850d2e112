package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Explain says, as of the last pass, what load a key and its partition take and
// what is being done about it, or why nothing is.
func (pl *Planner) Explain(address keyspace.Address) string {
	c := pl.last
	if c == nil {
		return "The controller has only just started, and has not looked at the load yet."
	}
	p := c.owner(address)
	if p == nil {
		return "The controller has not heard from this key's partition yet."
	}
	key := c.Load.Key(address)
	return sentences(c.explainKey(key), c.explainWrites(key), c.explainSequence(address), c.explainTenant(address.Tenant()),
		c.explainPartition(p), p.note, c.explainMerge(p))
}

func (c *pass) explainKey(key hotspot.KeyLoad) string {
	seen := fmt.Sprintf("The key takes %s, %s of all operations.", describe(key.Traffic), percent(key.Share))
	if key.Heat() == 0 {
		seen = "The key is not among the busiest."
	}
	warmAt, spread := c.memory.warmAt[topic{key: key.Address}]
	switch {
	case spread && warmAt.Equal(c.Now):
		return seen + " Every node answers its reads (spread-reads), until it has been cool for " + span(c.policy.CoolDown) + "."
	case spread:
		return fmt.Sprintf("%s Every node still answers its reads (spread-reads). It has cooled, and is released in %s if it stays so.",
			seen, span(max(c.policy.CoolDown-c.since(warmAt), 0)))
	case key.Heat() == 0:
		return seen
	case key.Diagnosis == "":
		return fmt.Sprintf("%s That is not hot, which takes %s a second.", seen, number(float64(c.Load.Hot)))
	case key.Diagnosis != hotspot.ReadHotKey:
		return fmt.Sprintf("%s It is a %s.", seen, key.Diagnosis)
	case c.policy.mode(SpreadReads) != On:
		return fmt.Sprintf("%s It is a %s, but its reads are not spread, because %s.", seen, key.Diagnosis, c.policy.setting(SpreadReads))
	case c.spreadRoom() <= 0:
		return fmt.Sprintf("%s It is a %s, but %d keys and ranges are spread already, which is the limit.", seen, key.Diagnosis, MaxSpread)
	}
	return fmt.Sprintf("%s It is a %s, and its reads are about to be spread.", seen, key.Diagnosis)
}

func (c *pass) explainPartition(p *part) string {
	seen := fmt.Sprintf("Partition %d takes %s.", p.ID, describe(c.Load.Partition(p.ID).Traffic))
	if p.spread {
		seen += " All its replicas answer its reads (spread-reads)."
	}
	switch {
	case p.step != nil:
		return strings.TrimSpace(fmt.Sprintf("%s A %s is under way. %s", seen, p.step.Action, reason.Plain(p.step.Reason)))
	case p.leader == nil:
		return seen + " It has no leader that answers, and nothing can be changed until it has."
	case p.blind:
		return fmt.Sprintf("Partition %d's load is not known, because node %d has not reported lately.", p.ID, p.Leader)
	case c.policy.Adaptive == Off:
		return seen + " Nothing is done about load, because adaptive is set to off."
	case !p.settled:
		return seen + " It is new to the controller, which is still measuring it."
	}
	return seen + " " + c.explainNode(p, p.leader)
}

func (c *pass) explainNode(p *part, n *node) string {
	ratio, _ := n.pool.ratio(n.work)
	switch {
	case !c.isAboveFloor(n.work):
		return fmt.Sprintf("Its leader, node %d, is below the hot-floor of %s operations a second, so there is nothing to relieve.", n.ID, number(float64(c.policy.HotFloor)))
	case c.excess(n) == 0:
		return fmt.Sprintf("Its leader, node %d, carries %.2f× the mean load, so there is nothing to relieve.", n.ID, ratio)
	case !n.pressed && c.excess(n) <= slack:
		return c.describeNode(n) + " That is too little to be worth a step."
	case !n.pressed:
		return fmt.Sprintf("%s That has lasted %s, which is too brief to act on.", c.describeNode(n), span(c.since(n.overSince)))
	}
	text := c.describeNode(n)
	if c.since(p.uncutAt) <= uncutTime {
		text += fmt.Sprintf(" The partition is not split, because %s.", p.uncut)
	}
	switch {
	case c.isPinned(p):
		text += fmt.Sprintf(" It stays where an operator put it for another %s.", span(c.policy.CoolDown-c.since(p.OperatorMoved)))
	case p.moves >= maxMoves:
		text += " It has moved often of late, and rests."
	case n.note != "":
		text += fmt.Sprintf(" Nothing is moved, because %s.", n.note)
	}
	return text
}

// explainMerge says what keeps a partition from its left neighbour or, for the
// first one, from its right.
func (c *pass) explainMerge(p *part) string {
	i := slices.Index(c.parts, p)
	if i == 0 || c.parts[i-1].isSystem() {
		i++
	}
	if i >= len(c.parts) || p.step != nil {
		return ""
	}
	left, right := c.parts[i-1], c.parts[i]
	var why string
	switch c.keptApart(left, right) {
	case notNeighbours:
		return ""
	case splitByOperator:
		why = "an operator split them"
	case tenantsEdge:
		why = "an isolated tenant's edge lies there"
	case tooLarge:
		why = fmt.Sprintf("together they hold %s, over half the split size", size(left.SizeBytes+right.SizeBytes))
	case tooWarm:
		why = fmt.Sprintf("they have been cool for %s of the %s that it takes", span(c.since(right.warmAt)), span(c.policy.CoolDown))
	case movedByOperator:
		why = "an operator has moved one of them lately"
	case unsound:
		why = "one of their replicas is down or behind"
	case together:
		if c.policy.mode(Merge) == On {
			return fmt.Sprintf("Partitions %d and %d have cooled, and are next in line to merge.", left.ID, right.ID)
		}
		why = c.policy.setting(Merge)
	}
	return fmt.Sprintf("Partitions %d and %d are not merged, because %s.", left.ID, right.ID, why)
}
