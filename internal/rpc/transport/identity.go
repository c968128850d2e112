package transport

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const (
	fromHeader    = "heatsink-from"
	toHeader      = "heatsink-to"
	addressHeader = "heatsink-address"
	buildHeader   = "heatsink-build"
)

// identity is the metadata of every call to one peer.
type identity struct {
	config *Config
	to     keyspace.NodeID
}

func (i identity) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	headers := map[string]string{
		rpc.ClusterHeader: string(i.config.Cluster),
		fromHeader:        strconv.FormatUint(uint64(i.config.Node), 10),
		toHeader:          strconv.FormatUint(uint64(i.to), 10),
		addressHeader:     i.config.Address,
		buildHeader:       i.config.Version.Spoken().Header(),
	}
	if i.config.Incarnation > 0 {
		headers[rpc.IncarnationHeader] = rpc.FormatIncarnation(i.config.Incarnation)
	}
	return headers, nil
}

func (identity) RequireTransportSecurity() bool { return false }

// Caller returns the member that made a call. It returns a gRPC error if the
// caller is of another cluster or incarnation, meant another node, or has no protocol in common with this node.
// With TLS, the caller must also have presented a node's certificate.
func (t *Transport) Caller(ctx context.Context) (keyspace.NodeID, error) {
	cluster := keyspace.ClusterID(header(ctx, rpc.ClusterHeader))
	from, to := nodeHeader(ctx, fromHeader), nodeHeader(ctx, toHeader)
	switch {
	case cluster == "" || from == 0 || to == 0 || !auth.From(ctx).MayBeNode():
		return 0, status.Error(codes.PermissionDenied, "this service is for the cluster's own nodes")
	case cluster != t.config.Cluster:
		if t.config.Mistaken != nil {
			t.config.Mistaken(cluster, to)
		}
		return 0, status.Errorf(codes.PermissionDenied, "this node is of cluster %s, not %s", t.config.Cluster, cluster)
	}
	// This comes first, since a new node may have the address of the one that was meant.
	if err := t.checkIncarnation(ctx, from); err != nil {
		return 0, err
	}
	if to != t.config.Node || from == t.config.Node {
		return 0, status.Errorf(codes.PermissionDenied, "this is node %d, not node %d", t.config.Node, to)
	}
	if err := t.checkBuild(from, header(ctx, buildHeader)); err != nil {
		return 0, err
	}
	return from, nil
}

func header(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) == 1 {
		return values[0]
	}
	return ""
}

// nodeHeader returns 0, which is no node's id, for anything malformed.
func nodeHeader(ctx context.Context, name string) keyspace.NodeID {
	if id, err := strconv.ParseUint(header(ctx, name), 10, 64); err == nil {
		return keyspace.NodeID(id)
	}
	return 0
}

// refusalLife is how long a refusal is reported. It is longer than a refused peer waits to try again.
const refusalLife = 3 * time.Second

// refusal records the last call of a peer that was refused because of its build, and the uptime then.
type refusal struct {
	build version.Build
	at    time.Duration
}

// checkBuild returns a gRPC error unless this node can work with a caller.
func (t *Transport) checkBuild(from keyspace.NodeID, header string) error {
	ours, p := t.config.Version.Spoken(), t.peer(from)
	theirs := ours
	if header != ours.Header() {
		theirs = version.Parse(header)
	}
	if p != nil {
		p.newest.Store(uint32(theirs.Newest))
	}
	if theirs == ours {
		return nil
	}
	err := version.Check(fmt.Sprint("node ", from), theirs, fmt.Sprint("node ", t.config.Node), ours)
	if p != nil && err != nil {
		if last := p.refused.Swap(&refusal{theirs, p.uptime()}); last == nil || last.build != theirs {
			t.config.Logger.Error("refused a peer that has no protocol in common with this node", "peer", from, "its_version", theirs, "our_version", ours)
		}
	}
	return err
}

// Behind returns, in order, the peers whose last call showed a build that does not speak a protocol.
func (t *Transport) Behind(protocol version.Protocol) (nodes []keyspace.NodeID) {
	for node, p := range *t.peers.Load() {
		if newest := version.Protocol(p.newest.Load()); newest != 0 && newest < protocol {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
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
