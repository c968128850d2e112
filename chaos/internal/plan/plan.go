// Package plan turns a seed into a schedule of faults. It does no I/O. A plan names
// roles, such as a leader; which node has the role is looked up when the time comes.
package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	// A round begins without faults, so that the cluster can rearrange itself, and ends with faults
	// that overlap. The last round ends with the run.
	longestRound = 6 * time.Second
	crashEvery   = 8 * time.Second
	// The changes of membership come once in a cycle, if the run is long enough to finish them.
	membershipCycle = time.Minute
	shortestCycle   = 20 * time.Second
	// youngestCopy is the least age of the copy that a rollback puts back. A peer that crashes may
	// forget the last second of what it knew about the node's disk, and could not detect a younger
	// copy.
	youngestCopy = 1500 * time.Millisecond
)

// Fault is one planned fault.
type Fault struct {
	Name Name
	// At is when it begins, unless the one before it on its track is still going on.
	At, For time.Duration
	// Point is the crash point, for the faults that have one.
	Point string
	// Seed decides whatever else is left open.
	Seed uint64
}

// Plan is a list of tracks. The tracks run concurrently, and each runs its faults one after
// another.
type Plan [][]Fault

// Has reports whether a fault is in the plan.
func (p Plan) Has(name Name) bool {
	return slices.ContainsFunc(slices.Concat(p...), func(f Fault) bool { return f.Name == name })
}

// Spec says what kind of plan to make.
type Spec struct {
	Seed     uint64
	Duration time.Duration
	Nodes    int
	// Replicas is the setting replicas. 0 means FewReplicas.
	Replicas int
	// Only limits the plan to these faults, each of which must then fit into it.
	Only []Name
	// Points are the crash points that the nodes have.
	Points []string
}

// Names lists the faults that a plan can have.
func Names() []Name {
	return slices.Compact(slices.Concat(processDeck, networkDeck, crashDeck, membershipOrder))
}

// Make returns a plan, which is always the same for the same spec.
func Make(spec Spec) (Plan, error) {
	for _, name := range spec.Only {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("there is no fault %q; the faults are %s", name, strings.Trim(fmt.Sprint(Names()), "[]"))
		}
		if lack := spec.lacks(name); lack != "" {
			return nil, fmt.Errorf("fault %s needs %s", name, lack)
		}
	}
	p := planner{Spec: spec, random: rand.New(rand.NewPCG(spec.Seed, 0))}
	process, network := p.rounds()
	plan := Plan{process, network, p.crashes(), p.membership()}
	for _, name := range spec.Only {
		if !plan.Has(name) {
			return nil, fmt.Errorf("a run of %s is too short to fit fault %s in; make it longer or name fewer faults", spec.Duration, name)
		}
	}
	return plan, nil
}

// nodesForMoves counts the nodes that have a partition's replicas, and one more for a replica to move to.
func (w Spec) nodesForMoves() int { return max(w.Replicas, FewReplicas) + 1 }

// lacks says what a fault needs that the cluster does not have, or is empty.
func (w Spec) lacks(name Name) string {
	switch {
	case (name == Drain || name == KillMoveSource || name == KillMoveTarget) && w.Nodes < w.nodesForMoves():
		return fmt.Sprintf("at least %d nodes", w.nodesForMoves())
	case name == SetReplicas && w.Nodes < ManyReplicas:
		return fmt.Sprintf("at least %d nodes", ManyReplicas)
	case (name == KillTwo || name == WipeTwo) && w.Replicas != ManyReplicas:
		return fmt.Sprintf("%d replicas", ManyReplicas)
	}
	return ""
}

// wants reports whether a fault belongs in the plan. Unless faults are named, a run with three replicas
// stays at three, and one with five loses its disks in pairs.
func (w Spec) wants(name Name) bool {
	switch {
	case len(w.Only) > 0:
		return slices.Contains(w.Only, name)
	case w.Replicas == ManyReplicas:
		return name != Wipe
	}
	return name != SetReplicas
}

type planner struct {
	Spec
	random *rand.Rand
}

func (p planner) wanted(deck []Name) []Name {
	return slices.DeleteFunc(slices.Clone(deck), func(name Name) bool {
		return p.lacks(name) != "" || !p.wants(name)
	})
}

// draw returns count cards from a deck, which it shuffles anew whenever it is used up. An empty
// deck gives none.
func draw[T any](random *rand.Rand, deck []T, count int) []T {
	var drawn []T
	for len(deck) > 0 && len(drawn) < count {
		for _, i := range random.Perm(len(deck)) {
			drawn = append(drawn, deck[i])
		}
	}
	return drawn[:min(count, len(drawn))]
}

func (p planner) between(low, high time.Duration) time.Duration {
	return (low + time.Duration(p.random.Int64N(int64(high-low)+1))).Truncate(time.Millisecond)
}

// rounds plans one process fault and one network fault for each round. The network fault begins a
// little earlier, so that it meets traffic even if the process fault kills all nodes.
func (p planner) rounds() (process, network []Fault) {
	rounds := int((p.Duration + longestRound - 1) / longestRound)
	round := p.Duration / time.Duration(rounds)
	for i, name := range draw(p.random, p.wanted(processDeck), rounds) {
		length := p.between(round/8, round*4/10)
		if name == Pause {
			length = round * 4 / 10 // long enough for a successor to be elected and written to
		}
		process = append(process, Fault{Name: name, At: time.Duration(i+1)*round - length, For: length, Seed: p.random.Uint64()})
	}
	for i, name := range draw(p.random, p.wanted(networkDeck), rounds) {
		at := time.Duration(i)*round + p.between(round*45/100, round*55/100)
		length := p.between(round*3/10, round*45/100)
		if name == ClockJumpMajority {
			length = min(round*45/100, BriefJump)
		}
		network = append(network, Fault{Name: name, At: at, For: length, Seed: p.random.Uint64()})
	}
	return process, network
}

func (p planner) crashes() []Fault {
	points := slices.DeleteFunc(slices.Clone(p.Points), func(point string) bool {
		return p.Nodes < p.nodesForMoves() && CauseOf(point) == Move
	})
	if len(points) == 0 {
		return nil
	}
	count := max(1, int(p.Duration/crashEvery))
	points = draw(p.random, points, count)
	deck := slices.DeleteFunc(p.wanted(crashDeck), func(name Name) bool {
		return name == KillCoordinator && !slices.Contains(p.Points, coordinatorPoint)
	})
	var track []Fault
	for i, name := range draw(p.random, deck, count) {
		fault := Fault{Name: name, Point: points[i], Seed: p.random.Uint64()}
		fault.At = time.Duration(i)*crashEvery + p.between(time.Second, 2*time.Second)
		fault.For = p.between(200*time.Millisecond, 1500*time.Millisecond)
		if name == KillCoordinator {
			fault.Point = coordinatorPoint
		} else if name != CrashPoint {
			fault.Point = draw(p.random, MovePoints(), 1)[0]
		}
		track = append(track, fault)
	}
	return track
}

func (p planner) membership() []Fault {
	order := p.wanted(membershipOrder)
	cycles := max(1, int(p.Duration/membershipCycle))
	cycle := p.Duration / time.Duration(cycles)
	if cycle < shortestCycle {
		return nil
	}
	if slices.Contains(order, Join) != slices.Contains(order, Drain) {
		cycles = 1 // or the cluster would grow or shrink without end
	}
	var track []Fault
	slots, free := time.Duration(max(len(order)+1, 5)), time.Duration(0)
	for c := range cycles {
		for i, name := range order {
			at := time.Duration(c)*cycle + time.Duration(i)*cycle/slots + p.between(cycle/(4*slots), cycle*5/(6*slots))
			fault := Fault{Name: name, At: max(at, free), Seed: p.random.Uint64()}
			if name == Rollback || name == SetReplicas {
				fault.For = p.between(youngestCopy, cycle/10)
			}
			track, free = append(track, fault), fault.At+fault.For
		}
	}
	return track
}
