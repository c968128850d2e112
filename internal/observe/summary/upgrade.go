package summary

import (
	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Upgrade describes a cluster in which some node speaks a newer protocol than the active version.
type Upgrade struct {
	ActiveVersion uint32 `json:"active_version"`
	NewestVersion uint32 `json:"newest_version"`
	// UpgradedNodes counts those of all Nodes that speak the newest version.
	UpgradedNodes int `json:"upgraded_nodes"`
	Nodes         int `json:"nodes"`
	// WaitsFor says what is left to do. A controller of the first release does not say.
	WaitsFor string `json:"waits_for"`
}

func upgradeOf(cluster *pb.StatusResponse) *Upgrade {
	u := &Upgrade{ActiveVersion: cluster.GetActiveVersion(), Nodes: len(cluster.GetNodes()), WaitsFor: plain.Text(cluster.GetUpgradeWaitsFor())}
	for _, n := range cluster.GetNodes() {
		u.NewestVersion = max(u.NewestVersion, n.GetNewestProtocol())
	}
	if u.NewestVersion <= u.ActiveVersion {
		return nil
	}
	u.UpgradedNodes = slicex.Count(cluster.GetNodes(), func(n *pb.NodeStatus) bool { return n.GetNewestProtocol() == u.NewestVersion })
	return u
}
