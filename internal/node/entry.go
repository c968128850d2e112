package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
)

func (n *Node) joinRequest() *peerpb.JoinRequest {
	return &peerpb.JoinRequest{
		Token: n.identity.get().GetToken(), Address: n.config.Advertise, Zone: n.config.Zone, Build: version.This.Proto(), FormerSelf: n.past.returning,
	}
}

// joinRefused returns the error if it is worth trying again, and otherwise stops the node.
func (n *Node) joinRefused(err error) error {
	if !version.IsMismatch(err) {
		return err
	}
	n.stop(errors.New(status.Convert(err).Message()))
	return nil
}

// checkFounders refuses an init whose nodes could not form a cluster together.
func (n *Node) checkFounders(nodes []*peerpb.IdentifyResponse) error {
	if former := n.past.returning; former != nil {
		return status.Errorf(codes.FailedPrecondition, "%s is on its way back to cluster %s; for a new cluster, give it an empty --data-dir", n.config.Advertise, former.GetClusterId())
	}
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			if err := version.Check(node.GetAddress(), version.From(node.GetBuild()), other.GetAddress(), version.From(other.GetBuild())); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkMajority returns an error if most members run a version that this node cannot
// work with. If only a few do, it is they that stop.
func checkMajority(m *member) error {
	refused := m.transport.Refused()
	if len(refused) <= len(m.transport.Addresses())/2 {
		return nil
	}
	peer := slices.Min(slices.Collect(maps.Keys(refused)))
	return errors.New(status.Convert(version.Check("this node", version.This, fmt.Sprint("node ", peer), refused[peer])).Message())
}
