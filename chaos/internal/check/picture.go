package check

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

const drawingTimeout = 10 * time.Second

// Drawable reports whether the finding is about calls, and so has a picture.
func (f Finding) Drawable() bool { return len(f.searched)+len(f.Evidence) > 0 }

// Draw writes porcupine's HTML picture of the finding, with the faults that were
// in force around its calls.
func (f Finding) Draw(w io.Writer, faults []history.Fault) error {
	model, calls := f.model, f.searched
	if calls == nil {
		model, calls = rejecting(f.Evidence[len(f.Evidence)-1], f.Message), f.Evidence
	}
	_, info := porcupine.CheckOperationsVerbose(model, operations(calls), drawingTimeout)
	from, to := span(calls)
	var notes []porcupine.Annotation
	for _, fault := range faults {
		if fault.Fired && fault.Start <= to && fault.End >= from-recoveryLimit {
			notes = append(notes, porcupine.Annotation{Tag: fault.Name, Start: int64(fault.Start), End: int64(fault.End), Description: fault.Detail})
		}
	}
	info.AddAnnotations(notes)
	return porcupine.Visualize(model, info, w)
}

// rejecting returns a model that accepts every call but the culprit. It lets porcupine draw a
// finding that another check has made.
func rejecting(culprit history.Call, why string) porcupine.Model {
	return porcupine.Model{
		Init:              func() any { return why },
		Step:              func(state, input, _ any) (bool, any) { return input.(history.Call).String() != culprit.String(), state },
		DescribeOperation: describeOperation,
	}
}

func describeOperation(input, _ any) string {
	call := input.(history.Call)
	return call.Via + ": " + call.Summary()
}

// operations converts calls for porcupine, and puts each on the first free row of the picture. A
// call with an unknown outcome is taken to end after all others.
func operations(calls []history.Call) []porcupine.Operation {
	_, last := span(calls)
	var ops []porcupine.Operation
	var busyUntil []time.Duration
	for _, call := range slices.SortedFunc(slices.Values(calls), func(a, b history.Call) int { return cmp.Compare(a.Start, b.Start) }) {
		end := call.End
		if call.Reply.Outcome == history.Unknown {
			end = last + 1
		}
		row := slices.IndexFunc(busyUntil, func(t time.Duration) bool { return t < call.Start })
		if row < 0 {
			row, busyUntil = len(busyUntil), append(busyUntil, 0)
		}
		busyUntil[row] = end
		ops = append(ops, porcupine.Operation{ClientId: row, Input: call, Call: int64(call.Start), Return: int64(end)})
	}
	return ops
}

func span(calls []history.Call) (from, to time.Duration) {
	from, to = calls[0].Start, calls[0].End
	for _, call := range calls {
		from, to = min(from, call.Start), max(to, call.End)
	}
	return from, to
}
