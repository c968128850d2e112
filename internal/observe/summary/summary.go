// Package summary gathers what the dashboard and kvctl top show, so that both tell the
// same story. Every string in a Summary has been through plain.Text. Drawing is left to them.
package summary

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Timeout is how long to allow for Take. It is longer than a node needs to fall back on its own view.
	Timeout = 5 * time.Second
	// EventsPerPage is how many events a summary holds.
	EventsPerPage = 100
)

// Source is the part of the Admin service that a summary needs.
type Source interface {
	Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error)
	Hot(context.Context, *pb.HotRequest) (*pb.HotResponse, error)
	HeatMap(context.Context, *pb.HeatMapRequest) (*pb.HeatMapResponse, error)
	ListEvents(context.Context, *pb.EventsRequest) ([]*pb.Event, error)
}

// Summary is the cluster at one moment.
type Summary struct {
	ClusterID string   `json:"cluster_id"`
	Healthy   bool     `json:"healthy"`
	Problems  []string `json:"problems"`
	Steps     []string `json:"steps"`
	// Missing says which parts could not be had, and why. They are empty.
	Missing        []string `json:"missing"`
	OpsPerS        float64  `json:"ops_per_s"`
	PartitionCount uint32   `json:"partition_count"`
	Nodes          []Node   `json:"nodes"`
	// Upgrade is nil unless one is under way.
	Upgrade *Upgrade `json:"upgrade"`
	// These are sums over the nodes that are up. A transaction that waits counts as one write.
	WaitingWrites   uint64 `json:"waiting_writes"`
	Watchers        uint64 `json:"watchers"`
	RESPConnections uint64 `json:"resp_connections"`
	// Measured is false if the load is not known, as opposed to there being none.
	Measured bool `json:"measured"`
	// Findings are those of all four lists that have a diagnosis, and then those with only a remedy.
	Findings   []Item `json:"findings"`
	Keys       []Item `json:"keys"`
	Partitions []Item `json:"partitions"`
	Tenants    []Item `json:"tenants"`
	Callers    []Item `json:"callers"`

	Remedies   []RemedyInForce `json:"remedies"`
	Restraints []Restraint     `json:"restraints"`
	Map        Map             `json:"map"`
	// Events has the newest first. MoreEvents says that there are older ones.
	Events     []Event `json:"events"`
	MoreEvents bool    `json:"more_events"`
}

// Node is one member.
type Node struct {
	ID         keyspace.NodeID `json:"id"`
	Address    string          `json:"address"`
	State      string          `json:"state"`
	Version    string          `json:"version"`
	Controller bool            `json:"controller"`
	Leaders    uint32          `json:"leaders"`
	Replicas   uint32          `json:"replicas"`
	OpsPerS    float64         `json:"ops_per_s"`
	// TLSMode is as in pb.NodeSecurity, or empty if the node has not said.
	TLSMode string `json:"tls_mode"`
	// History is the highest OpsPerS in each of the map's columns. It may be empty.
	History []float32 `json:"history"`
}

// Take gathers a summary. It fails only if there is no status. A node that is cut off still gives
// a status, and the other parts are then listed as missing.
func Take(ctx context.Context, source Source, request *pb.HeatMapRequest) (*Summary, error) {
	var (
		hot                       *pb.HotResponse
		drawn                     *pb.HeatMapResponse
		log                       EventPage
		hotErr, mapErr, eventsErr error
		calls                     sync.WaitGroup
	)
	calls.Go(func() { hot, hotErr = source.Hot(ctx, new(pb.HotRequest)) })
	calls.Go(func() { drawn, mapErr = source.HeatMap(ctx, request) })
	calls.Go(func() { log, eventsErr = TakeEvents(ctx, source, 0, EventsPerPage, "") })
	cluster, err := source.Status(ctx, new(pb.StatusRequest))
	calls.Wait()
	if err != nil {
		return nil, err
	}
	s := &Summary{
		ClusterID: plain.Text(cluster.GetClusterId()), Healthy: cluster.GetHealthy(), PartitionCount: cluster.GetPartitions(),
		Problems: each(cluster.GetProblems(), plain.Text), Steps: each(cluster.GetSteps(), plain.Text),
		Missing: append(missing("the load", cmp.Or(hotErr, mapErr)), missing("the events", eventsErr)...),
		Nodes:   nodes(cluster, drawn), Measured: hotErr == nil, Restraints: restraints(hot), Map: mapOf(drawn), Events: log.Events, MoreEvents: log.More,
		Remedies: each(hot.GetRemedies(), remedyOf), Upgrade: upgradeOf(cluster),
	}
	for _, n := range cluster.GetNodes() {
		if counters := n.GetCounters(); n.GetState() != "down" && n.GetState() != "dead" {
			s.WaitingWrites += counters.GetWaitingWrites()
			s.Watchers += counters.GetWatchers()
			s.RESPConnections += counters.GetRespConnections()
		}
	}
	s.list(hot)
	return s, nil
}

func missing(what string, err error) []string {
	if err == nil {
		return []string{}
	}
	return []string{plain.Text(fmt.Sprintf("cannot get %s: %s", what, status.Convert(err).Message()))}
}

func nodes(cluster *pb.StatusResponse, drawn *pb.HeatMapResponse) []Node {
	history := map[uint64][]float32{}
	for _, node := range drawn.GetNodes() {
		history[node.GetId()] = node.GetOpsPerS()
	}
	return each(cluster.GetNodes(), func(n *pb.NodeStatus) Node {
		return Node{
			ID: keyspace.NodeID(n.GetId()), Address: plain.Text(n.GetAddress()), State: plain.Text(n.GetState()), Controller: n.GetId() == cluster.GetController(),
			Version: plain.Text(n.GetVersion()), Leaders: n.GetLeaders(), Replicas: n.GetReplicas(), OpsPerS: n.GetOpsPerS(), History: rounded(history[n.GetId()]),
			TLSMode: plain.Text(n.GetSecurity().GetTlsMode()),
		}
	})
}

// each converts a list. Unlike slicex.Map it never returns nil, so the JSON has [] and not null.
func each[From, To any](list []From, convert func(From) To) []To {
	return append([]To{}, slicex.Map(list, convert)...)
}
