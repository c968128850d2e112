package testcluster

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// powerCycle stands in for a node that restarts its program, unless that run is over already.
func (ms *Machines) powerCycle(i int, r *run) {
	ms.mu.Lock()
	current := ms.all[i].run == r
	if current {
		ms.powerOff(i)
	}
	ms.mu.Unlock()
	if current {
		ms.Restart(i)
	}
}

// TryRecover makes one Recover call at a node, and returns its last response. It names nodes by index.
func (c *Cluster) TryRecover(at int, confirm bool, lost ...int) (*pb.RecoverResponse, error) {
	request := &pb.RecoverRequest{Confirm: confirm}
	for _, i := range lost {
		request.Lost = append(request.Lost, uint64(c.ID(i)))
	}
	responses, err := Collect(c.AdminAt(at).Recover(withTimeout(c.t), request))
	if err != nil {
		return nil, err
	}
	return responses[len(responses)-1], nil
}

// Recover repeats the call as kvctl does, and returns the plan that was carried out.
func (c *Cluster) Recover(at int, lost ...int) (plan *pb.RecoveryPlan) {
	c.t.Helper()
	c.Eventually("the recovery is done", func() bool {
		response, err := c.TryRecover(at, true, lost...)
		if err != nil && status.Code(err) != codes.Unavailable {
			c.t.Fatalf("recover: %v", err)
		}
		plan = response.GetPlan()
		return response.GetStage() == pb.RecoverResponse_STAGE_DONE
	})
	return plan
}
