package placement

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Mode says whether a remedy is applied. The empty mode means On.
type Mode string

const (
	// On applies the remedy.
	On Mode = "on"
	// Observe says what would be done, and does nothing.
	Observe Mode = "observe"
	// Off leaves the remedy out.
	Off Mode = "off"
)

// Remedies returns the actions that have a remedy.NAME setting.
func Remedies() []Action {
	return []Action{Split, MoveLeader, MoveReplica, SpreadReads, FunnelWrites, Salt, Bucket, Merge, Isolate}
}

// Policy is the settings that the planner goes by.
type Policy struct {
	// Adaptive caps the mode of every remedy. Neither it nor Remedies holds back
	// repairs, draining, splits by size or the evening out of disks and counts.
	Adaptive Mode
	Remedies map[Action]Mode
	// HotFloor is the heat below which load is left where it is.
	HotFloor hotspot.Heat
	// SaltFloor is the writes a second that must still reach a counter, once Adds have
	// been summed on their way, for it to be salted while its leader has CPU to spare.
	SaltFloor hotspot.Heat
	// CoolDown is how long the peak load must stay low before a remedy is undone.
	CoolDown time.Duration
	// SplitBytes is the size at which a partition is split.
	SplitBytes int64
	// MaxCopies is how many replicas one node may be sending or receiving at once.
	MaxCopies int
	// MaxSteps is how many steps may run in the whole cluster. The executor sets it.
	// At 0, only the limits of each node apply.
	MaxSteps int
}

// DefaultPolicy returns the policy of a new cluster.
func DefaultPolicy() Policy {
	return Policy{Adaptive: On, HotFloor: 500, SaltFloor: 20000, CoolDown: 5 * time.Minute, SplitBytes: 256 << 20, MaxCopies: 2}
}

// Mode returns the stricter of a remedy's own mode and that of Adaptive.
func (p *Policy) Mode(remedy Action) Mode {
	switch own := p.Remedies[remedy]; {
	case p.Adaptive == Off || own == Off:
		return Off
	case p.Adaptive == Observe || own == Observe:
		return Observe
	}
	return On
}

// IsOn reports whether a remedy is applied.
func (p *Policy) IsOn(remedy Action) bool { return p.Mode(remedy) == On }

// IsOff reports whether a remedy is neither applied nor observed.
func (p *Policy) IsOff(remedy Action) bool { return p.Mode(remedy) == Off }

// Setting names the setting that decides a remedy's mode, with its value.
func (p *Policy) Setting(remedy Action) reason.Setting {
	mode := p.Mode(remedy)
	if p.Adaptive == mode {
		return reason.Setting{Name: "adaptive", Value: string(mode)}
	}
	return reason.Setting{Name: "remedy." + string(remedy), Value: string(mode)}
}
