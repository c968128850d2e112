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
	for s, c := range a.backlog.refused {
		report.Throttles = append(report.Throttles, &peerpb.ThrottleReport{
			Tenant: string(s.Tenant), Key: []byte(s.Key), Caller: s.Caller, Admitted: float32(c.traffic.admittedRate), Refused: float32(c.traffic.refusedRate),
			Share: float32(c.share), Wait: int64(c.wait), QueueFull: true,
		})
	}
	return report
}

// Gauges is the state of a node's admission at one moment.
type Gauges struct {
	// Waiting counts the operations in the queue.
	Waiting   int
	Throttles int
	Limits    int
}

// Gauges returns the figures that the node exports as metrics.
func (a *Admitter) Gauges() Gauges {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Gauges{Waiting: a.backlog.count, Throttles: len(a.backlog.refused), Limits: len(a.limits.Load().byID)}
}
