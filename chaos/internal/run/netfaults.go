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
func (s *strike) impose(ctx context.Context, rule *proxy.Rule, detail string) error {
	ctx, cancel := context.WithTimeout(ctx, s.For)
	defer cancel()
	defer s.Network.Impose(rule)()
	for rule.Hits() == 0 {
		if syncx.Sleep(ctx, 10*time.Millisecond); ctx.Err() != nil {
			return errNoTraffic
		}
	}
	s.fired("%s", detail)
	<-ctx.Done()
	if rule.Hold && s.random.IntN(3) == 0 {
		s.Network.Reset(rule.Matches)
	}
	return nil
}

func (s *strike) others(machines ...int) []int { return without(s.fleet.inService(), machines...) }

// partition leaves clients their way to both sides, where a deposed leader can mislead them.
func (s *strike) partition(ctx context.Context, v victim) error {
	side, detail := []int{v.machine}, v.String()+", from all others"
	if others := s.others(v.machine); len(others) > 2 && s.random.IntN(2) == 0 {
		side = append(side, pick(s.random, others))
		detail = fmt.Sprintf("%s, and %s from all others", v, Name(side[1]))
	}
	return s.impose(ctx, &proxy.Rule{Matches: bothWays(between(side, s.others(side...))), Hold: true}, detail)
}

func (s *strike) partitionOneWay(ctx context.Context, v victim) error {
	one, others := []int{v.machine}, s.others(v.machine)
	if s.random.IntN(2) == 0 {
		return s.impose(ctx, &proxy.Rule{Matches: between(one, others), Hold: true}, v.String()+", is not heard")
	}
	return s.impose(ctx, &proxy.Rule{Matches: between(others, one), Hold: true}, v.String()+", hears nothing")
}

// partitionPartial leaves the victim one node that can still reach everybody.
func (s *strike) partitionPartial(ctx context.Context, v victim) error {
	bridge := pick(s.random, s.others(v.machine))
	rule := &proxy.Rule{Matches: bothWays(between([]int{v.machine}, s.others(v.machine, bridge))), Hold: true}
	return s.impose(ctx, rule, fmt.Sprintf("%s, from all but %s", v, Name(bridge)))
}

func (s *strike) delay(ctx context.Context, v victim) error {
	delay := pick(s.random, []time.Duration{20 * time.Millisecond, 80 * time.Millisecond, 300 * time.Millisecond})
	rule := &proxy.Rule{Matches: bothWays(between([]int{v.machine}, s.others(v.machine))), Delay: delay}
	return s.impose(ctx, rule, fmt.Sprintf("%s, by %s each way", v, delay))
}

func (s *strike) cutClient(ctx context.Context) error {
	client := traffic.Party(history.ClientID(1 + s.random.IntN(traffic.Clients)))
	rule := &proxy.Rule{Matches: bothWays(func(f proxy.Flow) bool { return f.From == client }), Hold: true}
	return s.impose(ctx, rule, string(client)+" from all nodes")
}

// repeatedly makes brief blows for the length of the fault.
func (s *strike) repeatedly(ctx context.Context, detail string, blow func() (hit bool)) error {
	for end := s.now() + s.For; s.now() < end && ctx.Err() == nil; syncx.Sleep(ctx, min(300*time.Millisecond, end-s.now())) {
		if blow() && !s.entry.Fired {
			s.fired("%s", detail)
		}
	}
	if !s.entry.Fired {
		return errNoTraffic
	}
	return nil
}

func (s *strike) reset(ctx context.Context) error {
	return s.repeatedly(ctx, "a third of all connections, again and again", func() bool {
		return s.Network.Reset(func(f proxy.Flow) bool { return !f.Reply && f.From != consoleParty && s.random.IntN(3) == 0 }) > 0
	})
}

// dropReplies lets requests through, from clients and from nodes that forward them,
// and loses the replies. Raft's messages are not replies in this sense, so the writes
// commit meanwhile.
func (s *strike) dropReplies(ctx context.Context) error {
	replies := func(f proxy.Flow) bool { return f.Reply && f.To != consoleParty }
	return s.repeatedly(ctx, "those of all nodes, again and again", func() bool {
		rule := &proxy.Rule{Matches: replies, Hold: true}
		defer s.Network.Impose(rule)()
		syncx.Sleep(ctx, 250*time.Millisecond)
		return s.Network.Reset(replies) > 0 && rule.Hits() > 0
	})
}
