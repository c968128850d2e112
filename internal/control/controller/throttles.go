package controller

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Throttles adds up what the nodes report about throttling, and emits an event when a throttle
// begins or ends. Each node decides by itself what to throttle.
type Throttles struct {
	view      *view
	events    *eventLog
	announced announcedThrottles // owned by the goroutine that calls announce
}

// Overload is the diagnosis of whatever is throttled.
const Overload = "overload"

// releaseDelay is how long no node must have reported a throttle before an event announces its release.
const releaseDelay = 2 * time.Second

// admissionReports is the nodes' reports, added up.
type admissionReports struct {
	limits    map[admission.LimitID]admissionTraffic
	throttles map[throttleName]*throttleReports
}

// admissionTraffic is in operations a second.
type admissionTraffic struct{ admitted, refused float64 }

func (t admissionTraffic) plus(admitted, refused float32) admissionTraffic {
	return admissionTraffic{t.admitted + float64(admitted), t.refused + float64(refused)}
}

type throttleName struct {
	admission.Scope
	observed bool
}

type throttleReports struct {
	admissionTraffic
	nodes []keyspace.NodeID
	first *peerpb.ThrottleReport
}

func (all admissionReports) add(node keyspace.NodeID, report *peerpb.AdmissionReport) {
	for _, l := range report.GetLimits() {
		id := admission.LimitID(l.Id)
		all.limits[id] = all.limits[id].plus(l.Admitted, l.Refused)
	}
	for _, t := range report.GetThrottles() {
		name := throttleName{admission.Scope{Tenant: keyspace.Tenant(t.Tenant), Key: string(t.Key), Caller: t.Caller}, t.Observed}
		sum := cmp.Or(all.throttles[name], &throttleReports{first: t})
		if all.throttles[name] = sum; slices.Contains(sum.nodes, node) {
			sum.refused += float64(t.Refused) // what a rate admits then passes through the queue too, and must not count twice
		} else {
			sum.admissionTraffic, sum.nodes = sum.plus(t.Admitted, t.Refused), append(sum.nodes, node)
		}
	}
}

func sortedThrottles[V any](throttles map[throttleName]V) []throttleName {
	return slices.SortedFunc(maps.Keys(throttles), func(a, b throttleName) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Caller, b.Caller))
	})
}

// List returns what the nodes are throttling now.
func (ts *Throttles) List() []*pb.Throttle {
	var throttles []*pb.Throttle
	reported := ts.view.admissionReports().throttles
	for _, name := range sortedThrottles(reported) {
		if t := reported[name]; !name.observed {
			throttles = append(throttles, &pb.Throttle{
				Tenant: string(name.Tenant), Key: []byte(name.Key), Caller: name.Caller, Nodes: slicex.Numbers[uint64](t.nodes), AdmittedPerS: t.admitted, RefusedPerS: t.refused,
			})
		}
	}
	return throttles
}

// announce emits an event for each throttle that has begun or ended.
func (ts *Throttles) announce() {
	ts.events.emit(ts.announced.news(time.Now(), ts.view.admissionReports().throttles)...)
}

// announcedThrottles holds the throttles whose beginning an event has announced.
type announcedThrottles map[throttleName]*announcedThrottle

type announcedThrottle struct {
	since, reportedAt time.Time
	// admitted and refused are estimates of all its operations.
	admitted, refused float64
}

// news returns the events that the latest reports call for.
func (announced announcedThrottles) news(now time.Time, reported map[throttleName]*throttleReports) (events []metastore.Event) {
	for _, name := range sortedThrottles(reported) {
		t := reported[name]
		if announced[name] == nil {
			announced[name], events = &announcedThrottle{since: now, reportedAt: now}, append(events, throttleEvent(name, t))
		}
		known := announced[name]
		seconds := now.Sub(known.reportedAt).Seconds()
		known.reportedAt, known.admitted, known.refused = now, known.admitted+t.admitted*seconds, known.refused+t.refused*seconds
	}
	for _, name := range sortedThrottles(announced) {
		known := announced[name]
		if now.Sub(known.reportedAt) < releaseDelay {
			continue
		}
		if delete(announced, name); !name.observed {
			event := aboutScope(placement.Release, name.Scope, "No node holds it back any more. In the %s that it was throttled, about %s operations were admitted and %s refused.",
				settings.FormatDuration(known.reportedAt.Sub(known.since).Round(time.Second)), reason.Count(math.Round(known.admitted)), reason.Count(math.Round(known.refused)))
			event.Diagnosis, events = Overload, append(events, event)
		}
	}
	return events
}

func throttleEvent(name throttleName, t *throttleReports) metastore.Event {
	share, wait := reason.Share(t.first.Share), time.Duration(t.first.Wait)
	seen := reason.Format("It was %s of the work that came to node %s, where a task had to wait %s for a CPU.", share, t.nodes[0], wait.Round(100*time.Microsecond).String())
	event := aboutScope(settings.Throttle, name.Scope, "%s It is slowed down on %s, and what it sends beyond that is refused, so that the others go on.", seen, t.nodes)
	switch {
	case t.first.QueueFull:
		event.Why = reason.Format("Its tenant had %s of the queue of node %s, which was %s long. What it sends beyond its turn is refused on %s.",
			share, t.nodes[0], wait.Round(10*time.Millisecond).String(), t.nodes)
	case name.observed:
		event.Action, event.Why = "observe", reason.Format("%s It would be throttled, but adaptive or remedy.throttle is set to observe.", seen)
	}
	event.Diagnosis = Overload
	return event
}
