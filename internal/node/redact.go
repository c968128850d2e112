package node

import (
	"log/slog"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
)

// redactingLogger returns a logger that follows the redact-keys setting. Until the node is a member,
// it goes by the state that was on disk.
func (n *Node) redactingLogger(stored *peerpb.ClusterState) *slog.Logger {
	return redact.Logger(n.config.Logger, func() bool {
		state := stored
		if m := n.member.Load(); m != nil {
			state = m.agent.State()
		}
		return settings.Overrides(state.GetSettings()).Resolve().RedactKeys
	})
}
