package metrics

import "time"

// Watches describes the watches that a node serves, and the feeds of its replicas.
type Watches struct {
	Watchers, Partitions                int
	Lag                                 time.Duration
	HeldBytes, FeedBytes                int
	Events, Responses, CatchUps, Resets uint64
}

func (w Watches) collect(out sink) {
	out.gauge(describe("watchers", "Watches that are open on the node."), float64(w.Watchers))
	out.gauge(describe("watch_lag_seconds", "The longest time that any of them has gone without being synced."), w.Lag.Seconds())
	out.gauge(describe("watch_partitions", "Partitions that the node follows for its watchers."), float64(w.Partitions))
	out.gauge(describe("watch_held_bytes", "Events that the node keeps for watchers that have yet to be sent them."), float64(w.HeldBytes))
	out.gauge(describe("watch_feed_bytes", "What the node's replicas remember of their recent changes."), float64(w.FeedBytes))
	out.counter(describe("watch_events_total", "Events sent to watchers."), float64(w.Events))
	out.counter(describe("watch_responses_total", "Responses sent to watchers."), float64(w.Responses))
	out.counter(describe("watch_catch_ups_total", "Times that a watch read from the replicas by itself, because it was new or had fallen behind."), float64(w.CatchUps))
	out.counter(describe("watch_resets_total", "Times that a watch had to start over, because no replica remembered enough."), float64(w.Resets))
}
