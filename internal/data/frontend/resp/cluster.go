package resp

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// admitted is the cluster as a connection reaches it: through the gateway, with the client's token and limits.
type admitted struct {
	server  *Server
	session *session
}

// backend is nil until the node is part of a cluster.
func (a *admitted) backend() *Backend { return a.server.backend.Load() }

func (a *admitted) Do(ctx context.Context, op *peerpb.Op) *pb.Result {
	return a.backend().Gateway.Do(ctx, a.session.client, op)
}

func (a *admitted) Scan(ctx context.Context, scan route.Scan) ([]*pb.Entry, *route.Scan, error) {
	result, rest := a.backend().Gateway.Scan(ctx, a.session.client, scan)
	return result.Scan.GetEntries(), rest, route.Err(result)
}

// store returns the keys of the session's tenant.
func (a *admitted) store() view.Store { return a.storeOf(a.session.tenant) }

func (a *admitted) storeOf(tenant keyspace.Tenant) view.Store {
	return view.Store{Context: a.server.ctx, Cluster: a, Tenant: tenant}
}

func (a *admitted) scripts() tenantScripts {
	return tenantScripts{a.server.ctx, a.backend().Runner, a.session}
}

// jobRunner is a runner's Run or its Try.
type jobRunner func(*work.Runner, context.Context, *peerpb.Job, []work.Step) *peerpb.JobOutcome

// runJob has some steps admitted, and carries them out as one.
func (a *admitted) runJob(run jobRunner, steps []work.Step, watched []*peerpb.WatchedKey) (outcome *peerpb.JobOutcome) {
	backend, ctx := a.backend(), a.server.ctx
	job := &peerpb.Job{Tenant: string(a.session.tenant), Watched: watched, Protocol: uint32(a.session.protocol), Caller: a.session.client.Name, MayWrite: a.session.mayWrite()}
	result := backend.Gateway.Admit(ctx, a.session.client, likeness(job, steps), func() *pb.Result {
		if outcome = run(backend.Runner, ctx, job, steps); outcome.Refusal != nil {
			return outcome.Refusal
		}
		read := make([]*pb.Result, len(outcome.Replies)) // limits on bytes count the replies
		for i, reply := range outcome.Replies {
			read[i] = &pb.Result{Value: reply}
		}
		return &pb.Result{Results: read}
	})
	if result.Code != pb.Code_CODE_OK {
		return &peerpb.JobOutcome{Refusal: result}
	}
	return outcome
}

// likeness returns the transaction that a job is admitted as. It has a call for each key that a step names,
// or one if it names none. Its writes are deletes, since a job may well free space: storage limits judge the commit.
func likeness(job *peerpb.Job, steps []work.Step) *peerpb.Op {
	var calls []*peerpb.Op
	add := func(step work.Step, key []byte) {
		call := &peerpb.Op{Kind: pb.Kind_KIND_GET, Key: key}
		if job.MayWrite && step.MayWrite() {
			call.Kind = pb.Kind_KIND_DELETE
		}
		calls = append(calls, call)
	}
	for _, step := range steps {
		first, keys := len(calls), step.Keys()
		if len(keys) == 0 {
			keys = [][]byte{nil}
		}
		for _, key := range keys {
			add(step, key)
		}
		if operation.IsWrite(calls[first]) {
			calls[first].Value = longest(step.Args[1:])
		}
	}
	if len(calls) == 0 {
		calls = append(calls, &peerpb.Op{Kind: pb.Kind_KIND_GET})
	}
	txn := operation.NewTxn(job.Tenant, calls)
	txn.Key = calls[0].Key
	return txn
}

func longest(args command.Args) (found []byte) {
	for _, arg := range args {
		if len(arg) > len(found) {
			found = arg
		}
	}
	return found
}
