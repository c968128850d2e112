package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/recovery"
	"github.com/heatsink-kv/heatsink/internal/node/bootstrap"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// restartDelay lets the node answer the call that has it restart.
const restartDelay = 100 * time.Millisecond

// newRecovery connects the node to recoveries, in which it takes part whether or not its member runs.
func (n *Node) newRecovery() *recovery.Coordinator {
	return &recovery.Coordinator{Join: n.config.Join, Dial: n.dialer().Dial, Self: &recovery.Survivor{
		Address: n.config.Advertise, Store: n.dir.Store, Identity: n.dir.Identity.Get, Logger: n.config.Logger, Reached: n.config.Seams.Reached,
		Now:        n.config.wall,
		Quarantine: n.dir.QuarantineCause,
		Restart:    func() { time.AfterFunc(restartDelay, n.restartHalted) },
		Running: func() *recovery.Running {
			if m := n.member.Load(); m != nil {
				return &recovery.Running{Directory: m.router.Directory(), LivePeers: bootstrap.LivePeers(m.transport)}
			}
			return nil
		},
	}}
}

// enterAsMember runs the member, unless the node has halted for a recovery. It then serves only that,
// to the callers that it last knew.
func (n *Node) enterAsMember() error {
	halted, err := n.recovery.Self.Open()
	if err != nil {
		return err
	} else if !halted {
		return n.becomeMember()
	}
	state, err := agent.LoadState(n.dir.Store)
	if err != nil {
		return err
	}
	// Without the cluster's clock, tokens expire by the wall clock.
	waiting, resumed := context.WithCancel(n.serving)
	n.keyring.Set(state.GetAccess(), n.config.wall())
	n.tasks.Go(func() { n.keyring.Run(waiting, n.config.wall) })
	n.recovery.Self.Resume = func() error {
		resumed()
		err := n.becomeMember()
		if err != nil {
			n.stop(err)
		}
		return err
	}
	n.services.bindOnly(&pb.Admin_ServiceDesc, "Recover", n.recovery)
	n.config.Logger.Warn(n.recovery.Self.Reason())
	return nil
}

// restartHalted is how a node stops its replicas and all that uses them.
func (n *Node) restartHalted() {
	var err error
	if n.serving.Err() == nil && n.config.Restart != nil {
		err = n.config.Restart()
	}
	n.stop(errors.Join(errors.New("this node has halted for a recovery, and could not restart by itself; start it again"), err))
}

// fenced stops a node for good once it learns that the cluster was recovered without it.
func (n *Node) fenced() {
	n.dir.Identity.Update(func(id *peerpb.Identity) { id.Removed, id.Fenced = true, true })
	n.leaving.Store(true)
	n.stop(n.fencedError())
}

func (n *Node) fencedError() error {
	id := n.dir.Identity.Get()
	return GoneError{fmt.Errorf("node %d is fenced, because cluster %s was recovered without it; to bring it back as a new node, start it with --join and a new --data-dir. "+
		"%s may hold writes that the cluster has lost, which `kvd salvage` reads", id.GetNode(), id.GetClusterId(), n.config.DataDir)}
}
