package history

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// FullLength is the duration from which a run must have tried everything.
const FullLength = time.Minute

// The names of the reflexes, and of the counts of transactions, among a record's actions.
const (
	SpreadReflex = "reflex/spread-reads"
	FunnelReflex = "reflex/funnel-writes"
	TxnAcross    = "txn/across"
	TxnRecovered = "txn/recovered"
)

// Record is everything that a run observed. It holds no judgement.
type Record struct {
	Seed     uint64        `json:"seed"`
	Nodes    int           `json:"nodes"`
	Duration time.Duration `json:"duration_ns"`
	// Began is the wall time from which all other times count. It helps to match them with the
	// nodes' logs.
	Began time.Time `json:"began"`
	// Workloads are those that ran, each of which must have got enough done.
	Workloads []Workload `json:"workloads"`
	// Limited says that limits were set, which must then have refused some write.
	Limited bool     `json:"limited"`
	Permits []Permit `json:"permits,omitempty"`
	// Faults has one entry for every planned fault, whether or not it fired.
	Faults []Fault `json:"faults"`
	// Exits are the processes that ended without being asked to.
	Exits []Exit `json:"exits,omitempty"`
	// Actions counts what the cluster was seen to do.
	Actions map[string]int `json:"actions"`
	// Events are the cluster's own, for whoever looks into a failure.
	Events []Event `json:"events"`
	// Troubles are failures of the harness itself. They make the run inconclusive.
	Troubles []string `json:"troubles,omitempty"`
	// Recovery is nil if the run ended before the cluster was healed.
	Recovery *Recovery `json:"aftermath,omitempty"`
	// Calls and Watchers are each saved in a file of their own.
	Calls    []Call    `json:"-"`
	Watchers []Watcher `json:"-"`
}

// Fault is one entry of the fault timeline.
type Fault struct {
	Name    string        `json:"name"`
	Planned time.Duration `json:"planned_ns"`
	Fired   bool          `json:"fired"`
	Start   time.Duration `json:"start_ns"`
	End     time.Duration `json:"end_ns"`
	// Detail says what was hit, or why nothing was.
	Detail string `json:"detail"`
}

// Permit records a "kvctl key cache" command, which allows stale reads of a key for a time. If the
// command's outcome is unknown, the permit never ends.
type Permit struct {
	Tenant    string        `json:"tenant"`
	Key       string        `json:"key"`
	Staleness time.Duration `json:"staleness_ns"`
	From      time.Duration `json:"from_ns"`
	Until     time.Duration `json:"until_ns"`
}

// Event is something that the cluster said it did.
type Event struct {
	Time    time.Time `json:"time"`
	Action  string    `json:"action"`
	Subject string    `json:"subject"`
	Reason  string    `json:"reason"`
}

// Exit is the unplanned end of a process.
type Exit struct {
	At     time.Duration `json:"at_ns"`
	Node   string        `json:"node"`
	Detail string        `json:"detail"`
}

// Recovery is what was seen once all faults had ended.
type Recovery struct {
	// Healed is when the last fault ended.
	Healed time.Duration `json:"healed_ns"`
	// Serving is the wait from then until every node served every partition.
	Serving Wait `json:"serving"`
	// Settled is the wait until the cluster was healthy, with no step or drain left
	// half done.
	Settled Wait `json:"settled"`
	// Finished is the wait until no transaction had an intent or a decision left.
	Finished Wait `json:"finished"`
	// Unread counts the keys and scans whose last reading got no answer.
	Unread int `json:"unread"`
	// Partitions are in order, without the system partition.
	Partitions  []Partition  `json:"partitions"`
	Comparisons []Comparison `json:"comparisons"`
}

// Wait is the time until a condition held, or until the harness gave up on it.
type Wait struct {
	Took time.Duration `json:"took_ns"`
	// Obstacle is empty if the condition held in the end.
	Obstacle string `json:"obstacle,omitempty"`
}

// Partition is a partition's range, with its bounds as the cluster shows them.
type Partition struct {
	ID    keyspace.PartitionID `json:"id"`
	Start string               `json:"start"`
	End   string               `json:"end"`
}

// Comparison is what Admin.Verify said of one partition's replicas or, for
// partition 0, of how their descriptors cover the key space.
type Comparison struct {
	Partition keyspace.PartitionID `json:"partition"`
	Complete  bool                 `json:"complete"`
	Differs   bool                 `json:"differs"`
	Detail    string               `json:"detail"`
}
