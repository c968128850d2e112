package controller

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The active version rises in two steps. Once every member speaks a newer protocol, the controller
// names it as the next version, and each member marks its data directory, which older builds then
// refuse to open. Once every member has reported that mark, the next version becomes the active
// one. So no older build can be running when the first entry of the new protocol is written.

// upgrader raises the cluster's active version.
type upgrader struct {
	view  *view
	store *stateStore
}

// advance takes the next step of an upgrade, if one is due. It decides inside the update of the
// state, so that no member can join in between.
func (up *upgrader) advance() error {
	return up.store.review(func(state *peerpb.ClusterState) (events []metastore.Event) {
		u := up.observe(state)
		active, next := u.advance()
		state.ActiveVersion, state.NextVersion = active.Field(), next.Field()
		if active > u.active {
			events = append(events, about("upgrade", "cluster", "The active version is now %s. A kvd that does not speak that protocol can no longer take part.", active))
		} else if next > u.next {
			events = append(events, about("upgrade", "cluster", "Every node speaks protocol %s, so each marks its data directory for it.", next))
		}
		return events
	})
}

// observe describes the upgrade according to the members' last reports.
func (up *upgrader) observe(state *peerpb.ClusterState) upgrade {
	up.view.mu.Lock()
	defer up.view.mu.Unlock()
	conditions := map[keyspace.NodeID]*peerpb.Condition{}
	for node, last := range up.view.nodes.reports {
		if up.view.nodes.answers(time.Now(), node, up.view.linked(node)) {
			conditions[node] = last.GetCondition()
		}
	}
	return upgradeOf(state, conditions)
}

// memberVersion holds the protocols that a member last reported. They are 0 if the member is not up.
type memberVersion struct {
	node           keyspace.NodeID
	newest, marked version.Protocol
}

// upgrade is all that decides whether the active version may rise.
type upgrade struct {
	active, next version.Protocol
	held         bool
	members      []memberVersion
}

// upgradeOf describes an upgrade, given the condition of each member that is up.
func upgradeOf(state *peerpb.ClusterState, conditions map[keyspace.NodeID]*peerpb.Condition) upgrade {
	u := upgrade{active: metastore.ActiveVersion(state), next: metastore.NextVersion(state), held: metastore.Settings(state).HoldUpgrade}
	for _, member := range state.GetMembers() {
		m := memberVersion{node: keyspace.NodeID(member.GetId())}
		if condition := conditions[m.node]; condition != nil {
			m.newest, m.marked = version.From(condition.GetBuild()).Newest, version.Stored(condition.GetMarkedVersion())
		}
		u.members = append(u.members, m)
	}
	return u
}

// advance returns the active and the next version as they should be now.
func (u upgrade) advance() (active, next version.Protocol) {
	spoken, marked := version.Protocol(math.MaxUint32), version.Protocol(math.MaxUint32)
	for _, m := range u.members {
		spoken, marked = min(spoken, m.newest), min(marked, m.marked)
	}
	switch {
	case u.next > u.active && marked >= u.next:
		return u.next, u.next
	case u.next == u.active && spoken > u.active && !u.held:
		return u.active, spoken
	}
	return u.active, u.next
}

// obstacles says what keeps the active version below a protocol. It is empty if nothing does.
func (u upgrade) obstacles(wanted version.Protocol) string {
	if u.active >= wanted {
		return ""
	}
	var found []string
	for _, m := range u.members {
		switch {
		case m.newest == 0:
			found = append(found, fmt.Sprintf("start or remove node %d", m.node))
		case m.newest < wanted:
			found = append(found, fmt.Sprintf("upgrade node %d", m.node))
		}
	}
	if u.held && u.next < wanted {
		found = append(found, "set "+settings.HoldUpgrade+" to off")
	}
	return cmp.Or(strings.Join(found, "; "), "wait until every node has marked its data directory")
}

// UpgradeWaitsFor says what keeps the active version below the newest protocol that some member
// speaks. It returns "" if nothing does, or if the overview does not come from the controller.
func (o *Overview) UpgradeWaitsFor() string {
	if o.Controller == 0 {
		return ""
	}
	conditions, wanted := map[keyspace.NodeID]*peerpb.Condition{}, version.First
	for _, node := range o.Nodes {
		if node.Liveness == placement.Live {
			conditions[node.ID] = o.Reports[node.ID].GetCondition()
			wanted = max(wanted, version.From(conditions[node.ID].GetBuild()).Newest)
		}
	}
	return upgradeOf(o.State, conditions).obstacles(wanted)
}

// RequireVersion returns a gRPC error that says what to do, unless a protocol is active. It takes
// the cluster's status, and so works under a controller of any version.
func RequireVersion(cluster *pb.StatusResponse, state *peerpb.ClusterState, wanted version.Protocol, what string) error {
	conditions := map[keyspace.NodeID]*peerpb.Condition{}
	for _, node := range cluster.GetNodes() {
		if node.GetState() != "down" && node.GetState() != "dead" {
			conditions[keyspace.NodeID(node.GetId())] = &peerpb.Condition{Build: &peerpb.Build{NewestProtocol: node.GetNewestProtocol()}}
		}
	}
	u := upgradeOf(state, conditions)
	u.active = max(u.active, version.Stored(cluster.GetActiveVersion()))
	if obstacles := u.obstacles(wanted); obstacles != "" {
		return status.Errorf(codes.FailedPrecondition, "%s needs active version %d, and the cluster is at %d: %s", what, wanted, u.active, obstacles)
	}
	return nil
}
