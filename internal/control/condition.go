package control

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// condition describes the node's program and disk.
func (a *Agent) condition() *peerpb.Condition {
	store := a.config.Store
	condition := &peerpb.Condition{
		Build: a.config.Version.Build().Proto(), MarkedVersion: store.Format().Field(), DiskFull: store.Room() == storage.Full, DiskReserveBytes: store.ReserveBytes(),
		Clock:        &peerpb.ClockCondition{AheadOfMajority: int64(-a.config.Clock.WallsAhead()), ReplicasAhead: int64(a.config.Host.TimeAhead())},
		Quarantine:   a.config.Host.Quarantine().Suspicion().Cause,
		FormerSelves: a.config.FormerSelves(), Refused: map[uint64]*peerpb.Build{},
	}
	for node, build := range a.config.Transport.Refused() {
		condition.Refused[uint64(node)] = build.Proto()
	}
	return condition
}

// checkJoiner refuses a node that some member could not work with, or that is
// looking for another cluster.
func (c *Controller) checkJoiner(request *peerpb.JoinRequest) error {
	if former := request.GetFormerSelf(); former != nil && keyspace.ClusterID(former.GetClusterId()) != c.agent.config.Cluster {
		return status.Errorf(codes.FailedPrecondition, "this is cluster %s, and the node's directory belongs to cluster %.64s; to join this one, keep that directory and start with a new --data-dir",
			c.agent.config.Cluster, former.GetClusterId())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, member := range c.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		build := c.roster.reports[node].GetCondition().GetBuild()
		if node == c.agent.config.Node {
			build = c.agent.config.Version.Build().Proto()
		}
		if build == nil || member.GetDead() || member.GetAddress() == request.GetAddress() {
			continue
		}
		if err := version.Check("the joining node", version.From(request.GetBuild()), nodeSubject(node), version.From(build)); err != nil {
			return err
		}
	}
	return nil
}

func corruptStore(former *peerpb.FormerSelf, successor keyspace.NodeID) *pb.Event {
	reason := fmt.Sprintf("Its store is damaged: %.200s. It has set those files aside, and is rebuilt from its peers as node %d.", former.GetCause(), successor)
	if former.GetKeptIn() != "" {
		reason += fmt.Sprintf(" They may hold acknowledged writes that the cluster has lost, and are kept in %.200s.", former.GetKeptIn())
	}
	return &pb.Event{Action: "corrupt", Subject: nodeSubject(keyspace.NodeID(former.GetNode())), Reason: reason}
}

// noteFullDisks returns events for the disks that have filled up or have room again.
func (c *Controller) noteFullDisks() (events []*pb.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	full := map[keyspace.NodeID]bool{}
	for _, member := range c.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		last := c.roster.reports[node]
		if full[node] = last.GetCondition().GetDiskFull(); full[node] == c.roster.full[node] {
			continue
		}
		event := &pb.Event{Action: "disk-room", Subject: nodeSubject(node), Reason: fmt.Sprintf(
			"Its disk has %s free, so its partitions take all writes again.", humanize.IBytes(last.GetDiskFreeBytes()))}
		if full[node] {
			event.Action, event.Reason = "disk-full", fmt.Sprintf(
				"Its disk has %s free, and it keeps %s in reserve. Its partitions refuse writes that add data; reads and deletes go on.",
				humanize.IBytes(last.GetDiskFreeBytes()), humanize.IBytes(last.GetCondition().GetDiskReserveBytes()))
		}
		events = append(events, event)
	}
	c.roster.full = full
	return events
}
