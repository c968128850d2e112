package node

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// founder serves Init on a node that has no cluster yet.
type founder struct {
	pb.UnimplementedAdminServer
	node *Node
}

// Init founds a cluster, and records who asked for that.
func (f founder) Init(ctx context.Context, request *pb.InitRequest) (*pb.InitResponse, error) {
	founded, err := f.node.bootstrap.Init(ctx, request)
	if err != nil {
		return nil, err
	}
	event := metastore.Event{Event: &pb.Event{Action: "init"}, About: reason.Fixed("cluster"), Why: reason.Fixed("An operator founded it.")}.By(auth.Actor(ctx))
	if m := f.node.member.Load(); m != nil {
		ctx, cancel := context.WithTimeout(f.node.serving, 3*time.Second)
		defer cancel()
		m.agent.Record(ctx, event)
	} else { // this node has yet to join what it had founded
		event.Log(f.node.config.Logger, false)
	}
	return founded, nil
}
