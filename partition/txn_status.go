package partition

import (
	"time"
)

// TxnStatus is what transactions hold and hold up at the partitions that a node leads.
type TxnStatus struct {
	// Decisions includes markers.
	Intents, Decisions, WaitingWrites int
	// Waited adds up the waits that have ended since the host was opened.
	Waited time.Duration
}

// TxnStatus returns the present figures.
func (h *Host) TxnStatus() TxnStatus {
	status := TxnStatus{WaitingWrites: int(h.waitingWrites.Load()), Waited: time.Duration(h.waited.Load())}
	for _, r := range h.registry.all() {
		if r.Leading() {
			status.Intents += r.txns.Intents.Len()
			status.Decisions += r.txns.Decisions.Len()
		}
	}
	return status
}
