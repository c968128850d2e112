package transport

import (
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// refusalLife outlasts the pause between a refused peer's attempts.
const refusalLife = 3 * time.Second

// refusal is a peer's last call that was refused for its build, at an uptime.
type refusal struct {
	build version.Build
	at    time.Duration
}

// checkBuild returns a gRPC error unless this node can work with a caller.
func (t *Transport) checkBuild(from keyspace.NodeID, header string) error {
	ours := t.config.Version.Spoken()
	if header == ours.Header() {
		return nil
	}
	theirs := version.Parse(header)
	err := version.Check(fmt.Sprint("node ", from), theirs, fmt.Sprint("node ", t.config.Node), ours)
	if p := t.peer(from); p != nil && err != nil {
		if last := p.refused.Swap(&refusal{theirs, p.uptime()}); last == nil || last.build != theirs {
			t.config.Logger.Error("refused a peer that has no protocol in common with this node", "peer", from, "its_version", theirs, "our_version", ours)
		}
	}
	return err
}

// Refused returns the peers that keep calling with a build that this node cannot work with.
func (t *Transport) Refused() map[keyspace.NodeID]version.Build {
	builds := map[keyspace.NodeID]version.Build{}
	for node, p := range *t.peers.Load() {
		if last := p.refused.Load(); last != nil && p.uptime()-last.at < refusalLife && !p.heard() {
			builds[node] = last.build
		}
	}
	return builds
}
