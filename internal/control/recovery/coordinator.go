package recovery

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxNamed bounds a request. It is more nodes than a cluster has.
const maxNamed = 10_000

// Coordinator serves an operator's Recover call. It keeps nothing between calls: each one asks the
// survivors how far the recovery has come, and takes it a stage further.
type Coordinator struct {
	pb.UnimplementedAdminServer // Recover is the only Admin call that a halted node takes

	// Self is this node's own part.
	Self *Survivor
	// Join has addresses at which to look for members that have moved.
	Join []string
	Dial func(address string) (*grpc.ClientConn, error)
}

// Recover implements pb.AdminServer.
func (co *Coordinator) Recover(request *pb.RecoverRequest, stream pb.Admin_RecoverServer) error {
	named := slicex.Numbers[keyspace.NodeID](slices.Compact(slices.Sorted(slices.Values(request.GetLost()))))
	if slices.Contains(named, 0) || len(named) > maxNamed {
		return status.Errorf(codes.InvalidArgument, "name at most %d nodes as lost, by their ids, which count from 1", maxNamed)
	}
	ctx := stream.Context()
	nodes := newNetwork(co)
	defer nodes.close()
	call, err := nodes.callRoll(ctx, named)
	if err != nil {
		return err
	}
	if err := call.check(); err != nil {
		return err
	}
	last, behind := call.lastPlan()
	var plan *peerpb.RebuildPlan
	var carryOut func() (*peerpb.RebuildPlan, error)
	switch {
	case len(behind) > 0:
		plan, carryOut = last, func() (*peerpb.RebuildPlan, error) { return last, nodes.finish(ctx, call, behind, last) }
	case len(call.lost()) == 0 && !call.underWay():
		return nothingNew(call, last, stream)
	default:
		halt := call.halt()
		plan = makePlan(call.surveys, halt, co.Self.Now())
		if plan.Actor = auth.Actor(ctx); !losesAnything(plan.Summary) && !call.mustGoOn() {
			return refusal("there is nothing to recover, since every partition has a majority among the other nodes; take a lost node out with `kvctl node remove`")
		}
		carryOut = func() (*peerpb.RebuildPlan, error) { return nodes.advance(ctx, call, halt, plan) }
	}
	if err := stream.Send(&pb.RecoverResponse{Stage: pb.RecoverResponse_STAGE_PLANNED, Plan: plan.GetSummary()}); err != nil || !request.GetConfirm() {
		return err
	}
	done, err := carryOut()
	if err != nil {
		return err
	}
	// A plan that was only finished now may have been made before further nodes were lost.
	if done == nil || slices.ContainsFunc(call.lost(), func(node keyspace.NodeID) bool { return !metastore.Lost(done.GetState(), node) }) {
		return stream.Send(&pb.RecoverResponse{Stage: pb.RecoverResponse_STAGE_UNDER_WAY})
	}
	return stream.Send(&pb.RecoverResponse{Stage: pb.RecoverResponse_STAGE_DONE, Plan: done.GetSummary()})
}

// nothingNew answers a call that names no present member. That is a repeat if a recovery has given them up.
func nothingNew(call *rollCall, last *peerpb.RebuildPlan, stream pb.Admin_RecoverServer) error {
	switch state := call.surveys.state(); {
	case len(call.named) == 0:
		return status.Error(codes.InvalidArgument, "name the nodes that are gone for good with --lost; `kvctl status` shows which are down")
	case !slices.ContainsFunc(call.named, func(node keyspace.NodeID) bool { return metastore.Lost(state, node) }):
		return refusal("there is nothing to recover, since the named nodes have been removed already")
	}
	return stream.Send(&pb.RecoverResponse{Stage: pb.RecoverResponse_STAGE_DONE, Plan: last.GetSummary()})
}

// advance halts the survivors and returns nil or, if the plan was made with all of them halted, carries it out.
func (n *network) advance(ctx context.Context, call *rollCall, halt *peerpb.Halt, plan *peerpb.RebuildPlan) (*peerpb.RebuildPlan, error) {
	// This node comes last, because its restart ends the call.
	others := slices.DeleteFunc(call.surveys.nodes(), func(node keyspace.NodeID) bool { return node == call.self })
	allHalted := true
	for _, node := range append(others, call.self) {
		survey := call.surveys[node]
		if allHalted = allHalted && survey.GetHalted(); survey.GetRecord().GetHalt().GetIncarnation() == halt.GetIncarnation() {
			continue
		}
		request := &peerpb.HaltRequest{To: n.addressee(node), FromIncarnation: plan.GetFromIncarnation(), Halt: halt}
		if _, err := ask(ctx, n, call, node, request, (*Survivor).Halt, peerpb.RecoveryClient.Halt); err != nil {
			return nil, err
		}
		n.Self.reached(afterHalting)
	}
	if !allHalted {
		return nil, nil
	}
	// The first survivor keeps the first plan that it is given, so two coordinators end up with the same one.
	survivors := call.surveys.nodes()
	plan, err := n.rebuild(ctx, call, survivors[:1], plan, false)
	if err != nil {
		return nil, err
	}
	n.Self.reached(afterFirstRebuild)
	return n.rebuild(ctx, call, survivors[1:], plan, false)
}

// finish passes a plan on to the survivors that have missed it. They take it even if they have halted for a
// later attempt, whose coordinator may still be at work. Both begin with the lowest id, and this stops
// where the other has come first, so that the survivors do not end up with different plans.
func (n *network) finish(ctx context.Context, call *rollCall, behind []keyspace.NodeID, plan *peerpb.RebuildPlan) error {
	for _, node := range behind {
		if _, err := n.rebuild(ctx, call, []keyspace.NodeID{node}, plan, true); err != nil {
			return err
		}
	}
	return nil
}

// rebuild has some survivors carry a plan out, all at once, and returns the plan that they have.
func (n *network) rebuild(ctx context.Context, call *rollCall, nodes []keyspace.NodeID, plan *peerpb.RebuildPlan, finishing bool) (*peerpb.RebuildPlan, error) {
	responses, errs := fromEach(nodes, func(node keyspace.NodeID) (*peerpb.RebuildResponse, error) {
		request := &peerpb.RebuildRequest{To: n.addressee(node), Plan: plan, Finishing: finishing}
		return ask(ctx, n, call, node, request, (*Survivor).Rebuild, peerpb.RecoveryClient.Rebuild)
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	if len(responses) > 0 {
		plan = responses[0].GetPlan()
	}
	return plan, nil
}
