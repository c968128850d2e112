package workload

import (
	"cmp"
	"errors"
	"sort"
	"time"
)

// Report is what a run measured. Throughput and latency are of the operations
// that succeeded. All others count against Apdex, whose target is 25 ms.
type Report struct {
	Workload   string    `json:"workload"`
	Start      time.Time `json:"start"`
	Seconds    float64   `json:"seconds"`
	Operations int64     `json:"operations"`
	OpsPerS    float64   `json:"ops_per_s"`
	P50Ms      float64   `json:"p50_ms"`
	P99Ms      float64   `json:"p99_ms"`
	MaxMs      float64   `json:"max_ms"`
	Apdex      float64   `json:"apdex"`
	Failures
	// Unsent counts the operations of an open loop that fell due, but for which no
	// caller came free before the end.
	Unsent   int64    `json:"unsent"`
	Timeline []Second `json:"timeline"`
	// Bystanders is set for the workloads that have any. The figures above include them.
	Bystanders *Bystanders `json:"bystanders,omitempty"`
	// Delivery is set for a run that had watchers.
	Delivery *Delivery `json:"delivery,omitempty"`
}

// Failures counts the calls that did not succeed.
type Failures struct {
	// Refused counts the calls that ended throttled, Errors those that failed otherwise,
	// and Wrong those that succeeded with a result that the workload knows to be false.
	Refused    int64  `json:"refused"`
	Errors     int64  `json:"errors"`
	Wrong      int64  `json:"wrong"`
	FirstError string `json:"first_error,omitempty"`
	FirstWrong string `json:"first_wrong,omitempty"`
}

// Add adds failures that came later.
func (f *Failures) Add(later Failures) {
	f.Refused, f.Errors, f.Wrong = f.Refused+later.Refused, f.Errors+later.Errors, f.Wrong+later.Wrong
	f.FirstError, f.FirstWrong = cmp.Or(f.FirstError, later.FirstError), cmp.Or(f.FirstWrong, later.FirstWrong)
}

func (f *Failures) count(err error) {
	if _, wrong := errors.AsType[*wrongResult](err); wrong {
		f.Add(Failures{Wrong: 1, FirstWrong: err.Error()})
	} else if refused(err) {
		f.Refused++
	} else {
		f.Add(Failures{Errors: 1, FirstError: err.Error()})
	}
}

// Bystanders is the part of a run that had nothing to do with its incident.
type Bystanders struct {
	Report
	// RefusedAttempts also counts the refusals that a client retried by itself.
	RefusedAttempts int64 `json:"refused_attempts"`
}

// Second is one point of a timeline.
type Second struct {
	Second  int     `json:"second"` // from 0
	OpsPerS float64 `json:"ops_per_s"`
	P50Ms   float64 `json:"p50_ms"`
	P99Ms   float64 `json:"p99_ms"`
	Refused int64   `json:"refused"`
	Errors  int64   `json:"errors"`
	Wrong   int64   `json:"wrong"`
	Events  []Event `json:"events"`
}

// Event is something that the cluster did.
type Event struct {
	Time      time.Time `json:"time"`
	Action    string    `json:"action"`
	Diagnosis string    `json:"diagnosis"`
	Subject   string    `json:"subject"`
	Reason    string    `json:"reason"`
}

// Mark puts an event on the timeline, unless it came before the run. One that
// came after goes on the last second.
func (r *Report) Mark(event Event) {
	at := event.Time.Sub(r.Start)
	i := sort.Search(len(r.Timeline), func(i int) bool { return time.Duration(r.Timeline[i].Second)*time.Second > at })
	if i > 0 {
		r.Timeline[i-1].Events = append(r.Timeline[i-1].Events, event)
	}
}
