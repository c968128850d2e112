package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// recoverTimeout is how long a recovery may make no headway, unless --timeout is given.
const recoverTimeout = time.Minute

func recoverCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover --lost ID,...", Short: "Bring the cluster back after losing a majority for good", Args: arguments(0, 0),
		Long: `Bring the cluster back after partitions have lost most of their replicas for good.

Those partitions go on from the most recent copy that is left, which may lack writes that
were acknowledged. The named nodes can never come back with their data. So if there is any
way to start them again, do that instead.

Without --yes, this only shows the plan. With it, all surviving nodes restart once. If it is
cut short, run it again.`,
		Example: "  kvctl recover --lost 2,3\n  kvctl recover --lost 2,3 --yes",
	}
	lost := cmd.Flags().StringSlice("lost", nil, "`ids` of the nodes that are gone for good, with commas between")
	yes := cmd.Flags().Bool("yes", false, "carry the plan out")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		r := &recoveryRun{conn: a.conn, out: a.out, request: &pb.RecoverRequest{Confirm: *yes}}
		for _, text := range *lost {
			node, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
			if err != nil || node == 0 {
				return usagef("--lost has %q, which is not a node's id; `kvctl status` shows the ids", text)
			}
			r.request.Lost = append(r.request.Lost, node)
		}
		return r.run(cmd.Context())
	}
	return cmd
}

// recoveryRun repeats the Recover call, since the nodes that take it restart along the way.
type recoveryRun struct {
	conn    *connector
	out     *output
	request *pb.RecoverRequest

	// plan is the latest that a node has sent, and shown is the one that has been printed.
	plan, shown *pb.RecoveryPlan
	stage       pb.RecoverResponse_Stage
	// endpoint is the index of the one to try first.
	endpoint int
}

func (r *recoveryRun) run(ctx context.Context) error {
	if err := r.repeat(ctx); err != nil {
		return err
	}
	done := r.stage == pb.RecoverResponse_STAGE_DONE
	var waited error
	if done {
		waited = r.awaitService(ctx)
	}
	err := r.out.print(jsonRecovery(r.plan, done), func(w io.Writer) {
		switch {
		case !done:
			printRecoveryPlan(w, r.plan)
			linef(w, "Nothing was changed. To carry this plan out, run the command again with --yes.")
			return
		case r.shown == nil:
			linef(w, "The cluster has been recovered without those nodes already.")
			return
		case !sameRecoveryPlan(r.shown, r.plan):
			linef(w, "The survivors' data changed before they halted. This is the plan that was carried out.")
			printRecoveryPlan(w, r.plan)
		}
		linef(w, "The cluster is recovered, as incarnation %d. Add nodes in place of the lost ones, and follow the copying with `kvctl status`.", r.plan.GetIncarnation())
	})
	return errors.Join(err, waited)
}

func (r *recoveryRun) timeout() time.Duration {
	if r.conn.timeoutGiven {
		return r.conn.timeout
	}
	return recoverTimeout
}

// repeat makes the call until it has the plan or, with --yes, until the recovery is done.
func (r *recoveryRun) repeat(ctx context.Context) error {
	for deadline, tries := time.Now().Add(r.timeout()), 1; ; tries++ {
		err := r.atEndpoint(ctx, r.ask)
		begun := r.request.Confirm && r.plan != nil
		if err == nil && (r.stage == pb.RecoverResponse_STAGE_DONE || !r.request.Confirm) {
			return nil
		}
		if err != nil {
			r.endpoint++ // it may be a new node that waits to join
		}
		// Before the recovery has begun no node is restarting, so each endpoint is worth only one try.
		_, fromNode := status.FromError(err)
		passing := err == nil || status.Code(err) == codes.Unavailable && (begun || tries < len(r.conn.endpoints)) || !fromNode && begun
		if passing && time.Now().Before(deadline) && pause(ctx) {
			continue
		}
		if status.Code(err) == codes.Unimplemented {
			return exit(exitRefused, errors.New("the node runs a kvd that cannot recover a cluster; start every survivor with the new kvd, on the same data directory"))
		}
		if !begun {
			return r.conn.adminError(err, reads)
		}
		why := "the survivors have not all halted"
		if err != nil {
			why = status.Convert(r.conn.adminError(err, reads)).Message()
		}
		return exit(exitUnknown, fmt.Errorf("%s. The recovery is not finished, and nodes that have halted wait for it; run the command again", why))
	}
}

func (r *recoveryRun) atEndpoint(ctx context.Context, call func(context.Context, pb.AdminClient) error) error {
	conn, err := r.conn.connectFrom(ctx, r.endpoint%len(r.conn.endpoints))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := r.conn.callContext(ctx, long)
	defer cancel()
	return call(ctx, pb.NewAdminClient(conn))
}

func (r *recoveryRun) ask(ctx context.Context, admin pb.AdminClient) error {
	stream, err := admin.Recover(ctx, r.request)
	if err != nil {
		return err
	}
	return receive(stream, func(response *pb.RecoverResponse) error {
		if r.stage = response.GetStage(); response.GetPlan() != nil {
			r.plan = response.GetPlan()
		}
		if r.stage != pb.RecoverResponse_STAGE_PLANNED || !r.request.Confirm || r.shown != nil {
			return nil
		}
		r.shown = r.plan
		defer r.out.progressf("halting the surviving nodes, and rebuilding")
		if r.out.json() {
			return nil
		}
		return r.out.printText(func(w io.Writer) { printRecoveryPlan(w, r.plan) })
	})
}

// awaitService waits until every partition has a leader, so that a script's next command works.
func (r *recoveryRun) awaitService(ctx context.Context) error {
	for deadline := time.Now().Add(r.timeout()); ; r.endpoint++ {
		var s *pb.StatusResponse
		_ = r.atEndpoint(ctx, func(ctx context.Context, admin pb.AdminClient) (err error) {
			s, err = admin.Status(ctx, new(pb.StatusRequest))
			return err
		})
		if s.GetController() != 0 && s.GetUnavailable() == 0 && s.GetIncarnation() >= r.plan.GetIncarnation() {
			return nil
		}
		if time.Now().After(deadline) || !pause(ctx) {
			return exit(exitNo, errors.New("the recovery is done, but not every partition has a leader yet; see `kvctl status`"))
		}
	}
}

// sameRecoveryPlan leaves out the times of the last writes, which move on in partitions that still work.
func sameRecoveryPlan(a, b *pb.RecoveryPlan) bool {
	timeless := func(plan *pb.RecoveryPlan) *pb.RecoveryPlan {
		plan = proto.CloneOf(plan)
		for _, p := range plan.GetRebuilt() {
			p.LastWriteTime = 0
		}
		return plan
	}
	return proto.Equal(timeless(a), timeless(b))
}
