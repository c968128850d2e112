// Package settings defines the cluster-wide settings: their names, defaults and
// limits. It leaves storing and spreading them to the controller.
package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
)

// Settings is the value of every setting.
type Settings struct {
	placement.Policy
	Replicas               int
	VerifyInterval         time.Duration
	DeadAfter              time.Duration
	LogLimitBytes          int64
	SnapshotBytesPerSecond int64
	RedactKeys             bool
	HoldUpgrade            bool
}

// Overrides is the settings that differ from their defaults, as text.
type Overrides map[string]string

// Definition describes one setting.
type Definition struct {
	Name, Description string
	value             func(*Settings) value
}

// Throttle is the one remedy that each node applies by itself, without the planner.
const Throttle placement.Action = "throttle"

// HoldUpgrade names the setting that keeps the active version where it is.
const HoldUpgrade = "upgrade.hold"

// Replicas names the setting that says how many replicas each partition has.
const Replicas = "replicas"

// Reset is the value that restores a setting's default.
const Reset = "default"

const (
	kib, mib, gib = 1 << 10, 1 << 20, 1 << 30
	month         = 30 * 24 * time.Hour
)

func defaults() Settings {
	s := Settings{Policy: placement.DefaultPolicy(), Replicas: placement.MinReplicas, VerifyInterval: 24 * time.Hour, DeadAfter: 5 * time.Minute, LogLimitBytes: 64 * mib, SnapshotBytesPerSecond: 64 * mib}
	s.Remedies = map[placement.Action]placement.Mode{}
	return s
}

// Definitions lists all settings, in the order that people see them.
func Definitions() []Definition {
	all := []Definition{{
		"adaptive", "Whether heat is remedied: on, observe (only say what would be done) or off. Repairs, draining, splits by size and evening out go on regardless.",
		func(s *Settings) value {
			return mode{get: s.Adaptive, set: func(m placement.Mode) { s.Adaptive = m }}
		},
	}}
	for _, remedy := range append(placement.Remedies(), Throttle) {
		all = append(all, Definition{
			"remedy." + string(remedy), fmt.Sprintf("As adaptive, for %s alone.", remedy),
			func(s *Settings) value {
				return mode{get: s.Remedies[remedy], set: func(m placement.Mode) { s.Remedies[remedy] = m }}
			},
		})
	}
	return append(all, Definition{
		"hot-floor", "The operations a second below which no key or partition is hot.",
		func(s *Settings) value { return rate{&s.HotFloor} },
	}, Definition{
		"salt-floor", "The writes a second that must still reach a funnelled counter, after Adds have been summed on their way, for it to be salted while its leader has CPU to spare.",
		func(s *Settings) value { return rate{&s.SaltFloor} },
	}, Definition{
		"cool-down", "How long load must stay low before a remedy is undone, and how long an operator's move stands.",
		func(s *Settings) value { return duration{&s.CoolDown, time.Second, month} },
	}, Definition{
		Replicas, "How many replicas each partition has, given enough nodes: 3, which outlive the loss of one node, or 5, which outlive two.",
		func(s *Settings) value { return oneOf{&s.Replicas, placement.MinReplicas, placement.MaxReplicas} },
	}, Definition{
		"dead-after", "How long a node may be down before its replicas are replaced.",
		func(s *Settings) value { return duration{&s.DeadAfter, time.Second, month} },
	}, Definition{
		"verify-interval", "In what time the replicas of all partitions are compared once, in the background.",
		func(s *Settings) value { return duration{&s.VerifyInterval, time.Second, 12 * month} },
	}, Definition{
		"split-size", "The size at which a partition is split.",
		func(s *Settings) value { return size{&s.SplitBytes, 16 * kib, 64 * gib} },
	}, Definition{
		"log-limit", "How much raft log a partition keeps for a replica that lags, before that one needs a snapshot.",
		func(s *Settings) value { return size{&s.LogLimitBytes, 16 * kib, 16 * gib} },
	}, Definition{
		"snapshot-rate", "The bytes a second at which one node sends snapshots.",
		func(s *Settings) value { return size{&s.SnapshotBytesPerSecond, 64 * kib, 16 * gib} },
	}, Definition{
		"max-copies", "How many replicas one node may be sending or receiving at once.",
		func(s *Settings) value { return count{&s.MaxCopies, 1, 64} },
	}, Definition{
		"redact-keys", "Whether logs, events and metrics show a digest in place of each key: on or off.",
		func(s *Settings) value { return toggle{&s.RedactKeys} },
	}, Definition{
		HoldUpgrade, "Whether the active version stays where it is, so that nodes can go back to their earlier kvd: on or off.",
		func(s *Settings) value { return toggle{&s.HoldUpgrade} },
	})
}

// Lookup returns the setting with a name, or an error that lists the names.
func Lookup(name string) (Definition, error) {
	all := Definitions()
	names := slicex.Map(all, func(d Definition) string { return d.Name })
	if at := slices.Index(names, name); at >= 0 {
		return all[at], nil
	}
	return Definition{}, fmt.Errorf("there is no setting %.64q; there are %s", name, strings.Join(names, ", "))
}

// Default returns the setting's default, as text.
func (d Definition) Default() string { return d.In(nil) }

// In returns the setting's value, as text.
func (d Definition) In(overrides Overrides) string {
	s := overrides.Resolve()
	return d.value(&s).String()
}

// Set returns a copy of overrides with a new value for the setting, or an error
// that says what it may be.
func (d Definition) Set(overrides Overrides, text string) (Overrides, error) {
	if text = strings.TrimSpace(text); text == Reset {
		text = d.Default()
	}
	s := defaults()
	if err := d.value(&s).Set(text); err != nil {
		return nil, fmt.Errorf("%s cannot be %.64q: %w", d.Name, text, err)
	}
	changed := Overrides{}
	maps.Copy(changed, overrides)
	if changed[d.Name] = d.value(&s).String(); changed[d.Name] == d.Default() {
		delete(changed, d.Name)
	}
	return changed, nil
}

// Needs returns the active version that the cluster must have for the setting to be given a value. A
// controller of the first protocol would take a partition's fourth and fifth replicas away.
func (d Definition) Needs(text string) version.Protocol {
	if changed, _ := d.Set(nil, text); d.Name == Replicas && len(changed) > 0 {
		return version.FiveReplicas
	}
	return version.First
}

// Resolve returns the value of every setting. A value that this build cannot parse, because a later
// build wrote it, keeps its default.
func (o Overrides) Resolve() Settings {
	s := defaults()
	for _, d := range Definitions() {
		if text, ok := o[d.Name]; ok {
			_ = d.value(&s).Set(text)
		}
	}
	return s
}
