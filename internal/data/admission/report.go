package admission

import (
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Report says what the node has held back of late, and how short of CPU it is.
func (a *Admitter) Report() *peerpb.AdmissionReport {
	const noticeable = 0.05 // operations a second
	report := &peerpb.AdmissionReport{CpuWait: a.cpuWait.Load()}
	for id, l := range a.limits.Load().byID {
		l.mu.Lock()
		if t := l.traffic; t.admittedRate+t.refusedRate > noticeable {
			report.Limits = append(report.Limits, &peerpb.LimitTraffic{Id: uint64(id), Admitted: float32(t.admittedRate), Refused: float32(t.refusedRate)})
		}
		l.mu.Unlock()
	}
	if Mode(a.mode.Load()) == Off {
		return report
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range *a.throttles.Load() {
		report.Throttles = append(report.Throttles, t.verdict.report(t.traffic))
	}
	for _, v := range a.governor.observed {
		observed := v.report(traffic{})
		observed.Observed = true
		report.Throttles = append(report.Throttles, observed)
	}
	for scope, c := range a.backlog.refused {
		crowding := throttleReport(scope, c.traffic)
		crowding.Share, crowding.Wait, crowding.QueueFull = float32(c.share), int64(c.wait), true
		report.Throttles = append(report.Throttles, crowding)
	}
	return report
}

func (v *verdict) report(t traffic) *peerpb.ThrottleReport {
	report := throttleReport(v.scope, t)
	report.Share, report.Wait = float32(v.peak/(v.peak+v.others)), int64(v.cpuWait)
	return report
}

func throttleReport(s Scope, t traffic) *peerpb.ThrottleReport {
	return &peerpb.ThrottleReport{Tenant: string(s.Tenant), Key: []byte(s.Key), Caller: s.Caller, Admitted: float32(t.admittedRate), Refused: float32(t.refusedRate)}
}

// Gauges is the state of a node's admission at one moment.
type Gauges struct {
	// Waiting counts the operations in the queue and those that throttles hold.
	Waiting   int
	Throttles int
	Limits    int
}

// Gauges returns the figures that the node exports as metrics.
func (a *Admitter) Gauges() Gauges {
	a.mu.Lock()
	defer a.mu.Unlock()
	throttles := *a.throttles.Load()
	g := Gauges{Waiting: a.backlog.count, Throttles: len(throttles) + len(a.backlog.refused), Limits: len(a.limits.Load().byID)}
	for _, t := range throttles {
		g.Waiting += t.held.count
	}
	return g
}
