package control

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// The active version rises in two steps. Once every member speaks a newer protocol, the controller
// names it as the next version, and each member marks its data directory, which older builds then
// refuse to open. Once every member has reported that mark, the next version becomes the active
// one. So no older build can be running when the first entry of the new protocol is written.

// ActiveVersion returns the protocol that the members of a cluster use.
func ActiveVersion(state *peerpb.ClusterState) version.Protocol {
	return version.Stored(state.GetActiveVersion())
}

func nextVersion(state *peerpb.ClusterState) version.Protocol {
	return max(version.Stored(state.GetNextVersion()), ActiveVersion(state))
}

// MarkDirectory raises a node's data directory to the format that a state asks for.
func MarkDirectory(store *storage.Store, build version.Build, state *peerpb.ClusterState) error {
	return store.RaiseFormat(min(nextVersion(state), build.Newest))
}

// memberVersion is what a member last said of itself. Its protocols are 0 if it is not up.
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

// upgradeOf takes the condition of each member that is up.
func upgradeOf(state *peerpb.ClusterState, conditions map[keyspace.NodeID]*peerpb.Condition) upgrade {
	u := upgrade{active: ActiveVersion(state), next: nextVersion(state), held: settingsOf(state).HoldUpgrade}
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
	if len(found) == 0 {
		return "wait until every node has marked its data directory"
	}
	return strings.Join(found, "; ")
}

// upgrade describes the members as the controller has heard from them.
func (c *Controller) upgrade(state *peerpb.ClusterState) upgrade {
	c.mu.Lock()
	defer c.mu.Unlock()
	conditions := map[keyspace.NodeID]*peerpb.Condition{}
	for node, last := range c.roster.reports {
		if c.roster.answers(time.Now(), node, c.agent.config.Transport.Alive(node)) {
			conditions[node] = last.GetCondition()
		}
	}
	return upgradeOf(state, conditions)
}

// tendVersion takes the next step of an upgrade, if one is due. It decides within the change of
// the state, so that no member can join in between.
func (c *Controller) tendVersion() error {
	return c.amend(func(state *peerpb.ClusterState) ([]*pb.Event, error) {
		u := c.upgrade(state)
		active, next := u.advance()
		state.ActiveVersion, state.NextVersion = active.Field(), next.Field()
		event := &pb.Event{Action: "upgrade", Subject: "cluster"}
		switch {
		case active > u.active:
			event.Reason = fmt.Sprintf("The active version is now %d. A kvd that does not speak that protocol can no longer take part.", active)
		case next > u.next:
			event.Reason = fmt.Sprintf("Every node speaks protocol %d, so each marks its data directory for it.", next)
		default:
			return nil, errUnchanged
		}
		return []*pb.Event{event}, nil
	})
}

func (o *Overview) upgrade() upgrade {
	conditions := map[keyspace.NodeID]*peerpb.Condition{}
	for _, node := range o.Nodes {
		if node.Liveness == placement.Live {
			conditions[node.ID] = o.Reports[node.ID].GetCondition()
		}
	}
	return upgradeOf(o.State, conditions)
}

// UpgradeWaitsFor says what keeps the active version below the newest protocol that some
// member speaks. It is empty if nothing does, and in a node's own overview.
func (o *Overview) UpgradeWaitsFor() string {
	u, wanted := o.upgrade(), version.First
	for _, m := range u.members {
		wanted = max(wanted, m.newest)
	}
	if o.Controller == 0 {
		return ""
	}
	return u.obstacles(wanted)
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

// StoredSettings reads the settings from the system partition, without the controller.
func (a *Agent) StoredSettings(ctx context.Context) (settings.Overrides, error) {
	state, _, err := a.records.State(ctx)
	if err != nil {
		return nil, ErrNoController
	}
	return state.GetSettings(), nil
}

// StoreSetting changes a setting that the controller does not know, because it runs an older build.
// That is the lot of upgrade.hold, which must be set before the last node is upgraded. The
// controller's next write of the state then fails, upon which it reads the state again.
func (a *Agent) StoreSetting(ctx context.Context, setting settings.Definition, value string) (settings.Overrides, error) {
	state, at, err := a.records.State(ctx)
	if err != nil || at == 0 {
		return nil, ErrNoController
	}
	if state.Settings, err = setting.Set(state.GetSettings(), value); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	state.Revision++
	if _, err := a.records.SetState(ctx, state, at); err != nil {
		return nil, status.Errorf(codes.Unavailable, "the setting may not have been stored: %v", err)
	}
	a.adopt(state)
	return state.GetSettings(), nil
}
