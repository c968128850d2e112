package backup

import (
	"context"
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// holder is a node that holds checkpoints of a backup point, until the context that it was opened with
// ends. It answers one request at a time.
type holder struct {
	node keyspace.NodeID
	call func(*peerpb.CheckpointRequest) (*peerpb.CheckpointReply, error)
}

func (h *holder) ask(request *peerpb.CheckpointRequest) (*peerpb.CheckpointReply, error) {
	reply, err := h.call(request)
	return reply, onNode(h.node, err)
}

func onNode(node keyspace.NodeID, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("node %d: %s", node, status.Convert(err).Message())
}

func (s *Service) openHolder(ctx context.Context, node keyspace.NodeID) (*holder, error) {
	if node == s.config.Node {
		session, err := s.config.Host.OpenCheckpoint(ctx)
		return &holder{node, session.Ask}, err
	}
	conn, err := s.config.Peers.Conn(node)
	if err != nil {
		return nil, err
	}
	stream, err := peerpb.NewPartitionsClient(conn).Pin(ctx)
	return &holder{node, func(request *peerpb.CheckpointRequest) (*peerpb.CheckpointReply, error) {
		_ = stream.Send(request) // if it fails, Recv says why
		return stream.Recv()
	}}, err
}

// liveNodes returns this node and the peers to which its link works.
func (s *Service) liveNodes() []keyspace.NodeID {
	nodes := []keyspace.NodeID{s.config.Node}
	for node := range s.config.Peers.Addresses() {
		if node != s.config.Node && s.config.Peers.Alive(node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
