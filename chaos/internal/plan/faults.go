package plan

import (
	"strings"
	"time"
)

// Name names a kind of fault.
type Name string

// The kinds of fault.
const (
	KillLeader     Name = "kill-leader"
	KillFollower   Name = "kill-follower"
	KillController Name = "kill-controller"
	KillMajority   Name = "kill-majority"
	KillAll        Name = "kill-all"
	Terminate      Name = "terminate"
	Pause          Name = "pause"
	// KillTwo takes two of a partition's five voters.
	KillTwo Name = "kill-two"

	Partition        Name = "partition"
	PartitionOneWay  Name = "partition-one-way"
	PartitionPartial Name = "partition-partial"
	Delay            Name = "delay"
	Reset            Name = "reset"
	DropReplies      Name = "drop-replies"
	CutClient        Name = "cut-client"
	ClockJump        Name = "clock-jump"
	// ClockJumpMajority is forward only, and lasts for at most BriefJump.
	ClockJumpMajority Name = "clock-jump-majority"

	CrashPoint Name = "crash-point"
	// KillCoordinator ends a node that has laid a transaction's intents, and has yet to resolve them.
	KillCoordinator Name = "kill-coordinator"
	KillMoveSource  Name = "kill-move-source"
	KillMoveTarget  Name = "kill-move-target"

	Join  Name = "join"
	Drain Name = "drain"
	Wipe  Name = "wipe"
	// Rollback puts back a copy of a node's disk that is at least as old as the fault's For.
	Rollback Name = "rollback"
	// WipeTwo takes the disks of two of a partition's five voters.
	WipeTwo Name = "wipe-two"
	// SetReplicas gives the setting replicas its other value for the fault's For.
	SetReplicas Name = "set-replicas"

	// DiskError needs a simulated disk, so no plan for real processes has it.
	DiskError Name = "disk-error"
)

// The two values of the setting replicas.
const (
	FewReplicas  = 3
	ManyReplicas = 5
)

// BriefJump is how long a majority of the wall clocks can be ahead before the cluster's time
// follows them.
const BriefJump = 2 * time.Second

// Faults are drawn from these lists as from shuffled decks of cards, so none comes again until its
// deck is used up. Pause is listed three times, because pauses are what finds stale reads.
var (
	processDeck = []Name{KillLeader, KillFollower, KillController, KillMajority, KillAll, Terminate, Pause, Pause, Pause, KillTwo}
	networkDeck = []Name{Partition, PartitionOneWay, PartitionPartial, Delay, Reset, DropReplies, CutClient, ClockJump, ClockJumpMajority}
	crashDeck   = []Name{CrashPoint, CrashPoint, CrashPoint, CrashPoint, KillCoordinator, KillMoveSource, KillMoveTarget}
	// In this order the cluster never has fewer nodes than it began with. They share a track
	// so that no partition loses more disks at once than it can spare.
	membershipOrder = []Name{Join, Drain, Wipe, WipeTwo, Rollback, SetReplicas}
)

// MovePoints are the controller's crash points that every move of a leading
// replica passes.
func MovePoints() []string {
	return []string{"step/recorded", "step/learner-added", "step/promoted", "step/led", "step/removed"}
}

// coordinatorPoint is the crash point at which a transaction is decided. Whatever becomes of its
// intents, another node must then drop its decision, and so counts a recovery.
const coordinatorPoint = "txn/decided"

// Cause is what an operator does to make a node reach a crash point.
type Cause int

// The causes.
const (
	// Writes are under way all the time.
	Writes Cause = iota
	Split
	Merge
	Move
	// Salt is salting a counter and then unsalting it.
	Salt
	// Bucket is no command. The controller buckets keys by itself, after a flood of sequential
	// ones.
	Bucket
)

// CauseOf returns what leads to a crash point.
func CauseOf(point string) Cause {
	area, _, _ := strings.Cut(point, "/")
	switch {
	case area == "split" || point == "step/split":
		return Split
	case area == "merge" || area == "freeze" || point == "step/merged":
		return Merge
	case area == "salt" || area == "unsalt":
		return Salt
	case area == "bucket":
		return Bucket
	case area == "append" || area == "apply" || area == "truncate" || area == "txn":
		return Writes
	}
	return Move
}
