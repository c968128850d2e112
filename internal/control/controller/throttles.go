package controller

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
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
	nodes []uint64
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
		if all.throttles[name] = sum; slices.Contains(sum.nodes, uint64(node)) {
			sum.refused += float64(t.Refused) // what a rate admits then passes through the queue too, and must not count twice
		} else {
			sum.admissionTraffic, sum.nodes = sum.plus(t.Admitted, t.Refused), append(sum.nodes, uint64(node))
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
				Tenant: string(name.Tenant), Key: []byte(name.Key), Caller: name.Caller, Nodes: t.nodes, AdmittedPerS: t.admitted, RefusedPerS: t.refused,
			})
		}
	}
	return throttles
}

// announce emits an event for each throttle that has begun or ended.
func (ts *Throttles) announce() {
	for _, event := range ts.announced.news(time.Now(), ts.view.admissionReports().throttles) {
		ts.events.emit(event)
	}
}

// announcedThrottles holds the throttles whose beginning an event has announced.
type announcedThrottles map[throttleName]*announcedThrottle

type announcedThrottle struct {
	since, reportedAt time.Time
	// admitted and refused are estimates of all its operations.
	admitted, refused float64
}

// news returns the events that the latest reports call for.
func (announced announcedThrottles) news(now time.Time, reported map[throttleName]*throttleReports) (events []*pb.Event) {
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
			event := aboutScope(string(placement.Release), name.Scope, fmt.Sprintf("No node holds it back any more. In the %s that it was throttled, about %s operations were admitted and %s refused.",
				settings.FormatDuration(known.reportedAt.Sub(known.since).Round(time.Second)), wholeNumber(known.admitted), wholeNumber(known.refused)))
			event.Diagnosis, events = Overload, append(events, event)
		}
	}
	return events
}

func throttleEvent(name throttleName, t *throttleReports) *pb.Event {
	share, wait := 100*t.first.Share, time.Duration(t.first.Wait)
	action := string(settings.Throttle)
	reason := fmt.Sprintf("It was %.0f%% of the work that came to node %d, where everything waited %s for a CPU at each step. ", share, t.nodes[0], wait.Round(100*time.Microsecond))
	switch {
	case t.first.QueueFull:
		reason = fmt.Sprintf("Its tenant had %.0f%% of the queue of node %d, which was %s long. What it sends beyond its turn is refused on %s.",
			share, t.nodes[0], wait.Round(10*time.Millisecond), NodeList(t.nodes))
	case name.observed:
		action, reason = "observe", reason+"It would be throttled, but adaptive or remedy.throttle is set to observe."
	default:
		reason += fmt.Sprintf("It is slowed down on %s, and what it sends beyond that is refused, so that the others go on.", NodeList(t.nodes))
	}
	event := aboutScope(action, name.Scope, reason)
	event.Diagnosis = Overload
	return event
}

// NodeList names some nodes in a sentence.
func NodeList(nodes []uint64) string {
	ids := make([]string, len(nodes))
	for i, node := range nodes {
		ids[i] = strconv.FormatUint(node, 10)
	}
	if len(ids) == 1 {
		return "node " + ids[0]
	}
	return "nodes " + strings.Join(ids, ", ")
}

func wholeNumber(n float64) string { return humanize.Comma(int64(math.Round(n))) }
