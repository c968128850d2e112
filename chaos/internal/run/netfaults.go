package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/chaos/internal/traffic"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

var errNoTraffic = errors.New("no traffic met the fault")

// between matches what is sent from any of some machines to any of others.
func between(from, to []int) func(proxy.Flow) bool {
	among := func(machines []int, p proxy.Party) bool {
		return slices.ContainsFunc(machines, func(i int) bool { return party(i) == p })
	}
	return func(f proxy.Flow) bool { return among(from, f.From) && among(to, f.To) }
}

func bothWays(matches func(proxy.Flow) bool) func(proxy.Flow) bool {
	return func(f proxy.Flow) bool { return matches(f) || matches(proxy.Flow{From: f.To, To: f.From}) }
}

// impose keeps a rule in force for the length of the fault. What it held back then
// either arrives late or is lost with its connection.
func (in *injection) impose(ctx context.Context, rule *proxy.Rule, detail string) error {
	ctx, cancel := context.WithTimeout(ctx, in.For)
	defer cancel()
	defer in.Network.Impose(rule)()
	for rule.Hits() == 0 {
		if syncx.Sleep(ctx, 10*time.Millisecond); ctx.Err() != nil {
			return errNoTraffic
		}
	}
	in.fired("%s", detail)
	<-ctx.Done()
	if rule.Hold && in.random.IntN(3) == 0 {
		in.Network.Reset(rule.Matches)
	}
	return nil
}

func (in *injection) others(machines ...int) []int { return without(in.fleet.inService(), machines...) }

// partition cuts one or two nodes off from the others. Clients still reach both sides, so a deposed
// leader has the chance to give them stale answers.
func (in *injection) partition(ctx context.Context, v victim) error {
	side, detail := []int{v.machine}, v.String()+", from all others"
	if others := in.others(v.machine); len(others) > 2 && in.random.IntN(2) == 0 {
		side = append(side, pick(in.random, others))
		detail = fmt.Sprintf("%s, and %s from all others", v, Name(side[1]))
	}
	return in.impose(ctx, &proxy.Rule{Matches: bothWays(between(side, in.others(side...))), Hold: true}, detail)
}

func (in *injection) partitionOneWay(ctx context.Context, v victim) error {
	one, others := []int{v.machine}, in.others(v.machine)
	if in.random.IntN(2) == 0 {
		return in.impose(ctx, &proxy.Rule{Matches: between(one, others), Hold: true}, v.String()+", is not heard")
	}
	return in.impose(ctx, &proxy.Rule{Matches: between(others, one), Hold: true}, v.String()+", hears nothing")
}

// partitionPartial cuts the victim off from all nodes but one, which still reaches everybody.
func (in *injection) partitionPartial(ctx context.Context, v victim) error {
	bridge := pick(in.random, in.others(v.machine))
	rule := &proxy.Rule{Matches: bothWays(between([]int{v.machine}, in.others(v.machine, bridge))), Hold: true}
	return in.impose(ctx, rule, fmt.Sprintf("%s, from all but %s", v, Name(bridge)))
}

func (in *injection) delay(ctx context.Context, v victim) error {
	delay := pick(in.random, []time.Duration{20 * time.Millisecond, 80 * time.Millisecond, 300 * time.Millisecond})
	rule := &proxy.Rule{Matches: bothWays(between([]int{v.machine}, in.others(v.machine))), Delay: delay}
	return in.impose(ctx, rule, fmt.Sprintf("%s, by %s each way", v, delay))
}

func (in *injection) cutClient(ctx context.Context) error {
	client := traffic.Party(history.ClientID(1 + in.random.IntN(traffic.Clients)))
	rule := &proxy.Rule{Matches: bothWays(func(f proxy.Flow) bool { return f.From == client }), Hold: true}
	return in.impose(ctx, rule, string(client)+" from all nodes")
}

// repeatedly makes a brief attempt every 300 ms, for the length of the fault. The fault has fired
// once an attempt hits some traffic.
func (in *injection) repeatedly(ctx context.Context, detail string, attempt func() (hit bool)) error {
	for end := in.now() + in.For; in.now() < end && ctx.Err() == nil; syncx.Sleep(ctx, min(300*time.Millisecond, end-in.now())) {
		if attempt() && !in.entry.Fired {
			in.fired("%s", detail)
		}
	}
	if !in.entry.Fired {
		return errNoTraffic
	}
	return nil
}

func (in *injection) reset(ctx context.Context) error {
	return in.repeatedly(ctx, "a third of all connections, again and again", func() bool {
		return in.Network.Reset(func(f proxy.Flow) bool { return !f.Reply && f.From != consoleParty && in.random.IntN(3) == 0 }) > 0
	})
}

// dropReplies loses the replies to clients and to nodes that forward calls, and lets their requests
// through. Raft's messages do not travel as replies, so the writes still commit.
func (in *injection) dropReplies(ctx context.Context) error {
	replies := func(f proxy.Flow) bool { return f.Reply && f.To != consoleParty }
	return in.repeatedly(ctx, "those of all nodes, again and again", func() bool {
		rule := &proxy.Rule{Matches: replies, Hold: true}
		defer in.Network.Impose(rule)()
		syncx.Sleep(ctx, 250*time.Millisecond)
		return in.Network.Reset(replies) > 0 && rule.Hits() > 0
	})
}
