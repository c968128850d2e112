package metrics

import "time"

// Transactions describes those that a node has coordinated, and what they hold at its leaders.
type Transactions struct {
	OnePartition, Across, Unlogged    uint64
	Retries, Aborts, Recoveries       uint64
	Intents, Decisions, WaitingWrites int
	Waited                            time.Duration
}

func (t Transactions) collect(out sink) {
	total := describe("transactions_total", "Transactions that the node coordinated to their outcome, by the path that they took.", "path")
	out.counter(total, float64(t.OnePartition), "one_partition")
	out.counter(total, float64(t.Across), "across")
	out.counter(total, float64(t.Unlogged), "unlogged")
	out.counter(describe("transaction_retries_total", "Attempts and readings that had to start over."), float64(t.Retries))
	out.counter(describe("transaction_aborts_total", "Attempts that the node asked to have aborted for an older write."), float64(t.Aborts))
	out.counter(describe("transaction_recoveries_total", "Attempts that the node finished in place of their coordinators."), float64(t.Recoveries))
	out.gauge(describe("transaction_intents", "Keys that attempts hold, in the partitions that the node leads."), float64(t.Intents))
	out.gauge(describe("transaction_decisions", "Decisions and markers, in the partitions that the node leads."), float64(t.Decisions))
	out.gauge(describe("transaction_waiting_writes", "Writes that wait at the node for an intent to end."), float64(t.WaitingWrites))
	out.counter(describe("transaction_wait_seconds_total", "The time that writes have waited at the node for intents to end."), t.Waited.Seconds())
}
