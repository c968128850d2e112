package agent

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	reportTimeout = 2 * time.Second
	searchTimeout = time.Second
	// sweepInterval is how often the host is given the directory even if unchanged.
	sweepInterval = 3 * time.Second
)

// reporter sends the node's reports from one goroutine. The controller remembers what it was told
// in a session, so both directions carry only what has changed.
type reporter struct {
	agent            *Agent
	session          controller.SessionID
	directoryVersion controller.DirectoryVersion
	sent             []partition.Status // in the order of their ranges
	load             *peerpb.LoadReport // as last reported
	swept            time.Time
}

func (r *reporter) run() {
	a := r.agent
	next := schedule{news: a.config.Host.News(), asked: a.asked, loadChanged: func() bool {
		return a.config.Detector.ChangedSince(r.load, a.config.Clock.Now(), a.Settings().HotFloor)
	}}
	next.pushed = func() bool { return a.config.Version.Protocol() >= version.CheapSteps }
	backoff, urgent := fastInterval, false
	for a.ctx.Err() == nil {
		began := time.Now()
		if err := r.round(urgent); err != nil {
			r.session = 0
			a.loseContact(err)
			syncx.Sleep(a.ctx, backoff-time.Since(began))
			backoff = min(backoff+fastInterval/2, hotspot.ReportInterval)
		} else if backoff = fastInterval; !a.Ready() && time.Since(a.started) < startingTime {
			syncx.Sleep(a.ctx, fastInterval-time.Since(began))
		} else {
			urgent = next.await(a.ctx, began)
		}
	}
}

func (r *reporter) round(urgent bool) error {
	a := r.agent
	leader, err := a.findController()
	if err != nil {
		return err
	}
	request := a.baseReport()
	r.load = a.config.Detector.Report(a.config.Clock.Now())
	r.load.Reflexes = a.config.Gateway.Remedies().Reflexes()
	request.Load, request.Urgent = r.load, urgent
	request.Session, request.DirectoryVersion = uint64(r.session), uint64(r.directoryVersion)
	request.Replicas = r.changedReplicas()
	request.Usage = a.usage.report(r.session == 0)
	request.Waits = a.config.Host.Waits()
	request.Admission = a.config.Gateway.Admitter().Report()
	ctx, cancel := context.WithTimeout(a.ctx, reportTimeout)
	defer cancel()
	response, err := a.send(ctx, leader, request)
	if err != nil {
		return err
	}
	if response.GetState() != nil {
		a.adopt(response.GetState())
	}
	if r.session != 0 && r.session != controller.SessionID(response.GetSession()) {
		r.session = 0
		return r.round(urgent) // a new controller needs a whole report
	}
	r.session, r.directoryVersion = controller.SessionID(response.GetSession()), controller.DirectoryVersion(response.GetDirectoryVersion())
	a.usage.settle(response.GetUsage())
	a.keepContact(leader)
	r.learn(response.GetRoutes())
	return nil
}

func (r *reporter) changedReplicas() []*peerpb.ReplicaReport {
	var changed []*peerpb.ReplicaReport
	statuses := r.agent.config.Host.Statuses()
	at := 0
	for _, status := range statuses {
		for at < len(r.sent) && r.sent[at].Range.Start < status.Range.Start {
			at++
		}
		switch {
		case r.session == 0 || at == len(r.sent) || !sameRoute(status, r.sent[at]):
			changed = append(changed, replicaReport(status))
		case sameFigures(status, r.sent[at]):
		case status.Leading && r.agent.config.Version.Protocol() >= version.CheapSteps:
			changed = append(changed, figuresReport(status))
		default:
			changed = append(changed, replicaReport(status))
		}
	}
	r.sent = statuses
	return changed
}

// sameRoute relies on equal epochs having equal descriptors.
func sameRoute(a, b partition.Status) bool {
	return a.ID == b.ID && a.Epoch == b.Epoch && a.Leader == b.Leader && a.Term == b.Term
}

// sameFigures compares the other fields that a report has.
func sameFigures(a, b partition.Status) bool {
	return a.Frozen == b.Frozen && a.Merging == b.Merging && a.SizeBytes == b.SizeBytes && a.Keys == b.Keys && a.Middle == b.Middle &&
		slices.Equal(a.Tenants, b.Tenants) && slices.Equal(a.Lagging, b.Lagging) && slices.Equal(a.Salts, b.Salts)
}

func (r *reporter) learn(news []*pb.Route) {
	config := r.agent.config
	config.Router.Learn(slicex.Map(news, keyspace.RouteFrom)...)
	if len(news) > 0 || time.Since(r.swept) > sweepInterval {
		r.swept = time.Now()
		config.Host.Learn(config.Router.Directory())
	}
}

func replicaReport(status partition.Status) *peerpb.ReplicaReport {
	report := figuresReport(status)
	report.Route, report.Partition = status.Proto(), 0
	return report
}

// figuresReport names a replica's partition, and leaves out its route.
func figuresReport(status partition.Status) *peerpb.ReplicaReport {
	report := &peerpb.ReplicaReport{
		Partition: uint64(status.ID), Leading: status.Leading, Frozen: status.Frozen, Merging: status.Merging || status.Frozen,
		SizeBytes: status.SizeBytes, Keys: status.Keys, Middle: []byte(status.Middle), Lagging: slicex.Numbers[uint64](status.Lagging),
	}
	for _, tenant := range status.Tenants {
		report.Tenants = append(report.Tenants, string(tenant.Tenant))
	}
	for _, s := range status.Salts {
		report.Salts = append(report.Salts, &peerpb.SaltReport{
			Address: []byte(s.Address), Generation: s.Generation, Stripes: uint32(s.Stripes), Phase: s.Phase, ByOperator: s.ByOperator, Interrupted: s.Interrupted,
		})
	}
	return report
}

// baseReport returns a report with neither load nor replicas.
func (a *Agent) baseReport() *peerpb.ReportRequest {
	counters := a.config.Host.Counters()
	disk, _ := a.config.Store.Space.Usage() // zero means unknown
	request := &peerpb.ReportRequest{
		Address: a.config.Address, Zone: a.config.Zone, StartTime: a.started.UnixNano(), Leaving: a.leaving.Load(),
		DiskTotalBytes: disk.TotalBytes, DiskFreeBytes: disk.FreeBytes, Revision: a.State().GetRevision(), Condition: a.condition(),
		Counters: &pb.NodeCounters{Snapshots: counters.Snapshots, Truncations: counters.Truncations, FollowerReads: counters.FollowerReads},
	}
	request.Access = a.config.Access()
	request.Counters.SpreadReflexes, request.Counters.FunnelReflexes = a.config.Gateway.Remedies().ReflexesBegun()
	txns := a.config.Gateway.Txns()
	request.Counters.TransactionsAcross, request.Counters.TransactionRecoveries = txns.Across.Load(), txns.Recovered.Load()
	holds, decisions := a.config.Host.Abandoned(0)
	decided := slicex.Count(decisions, func(d *peerpb.Decision) bool { return d.Outcome != peerpb.Decision_OUTCOME_ABORTED })
	request.Counters.UnfinishedAttempts = uint64(len(holds) + decided)
	watchers, connections := a.config.Clients()
	request.Counters.Watchers, request.Counters.RespConnections = uint64(watchers), uint64(connections)
	request.Counters.WaitingWrites = uint64(a.config.Host.WaitingWrites())
	for _, peer := range a.config.Transport.Peers() {
		if trip := int64(peer.RoundTrip); peer.Alive && trip > 0 && (request.RoundTrip == 0 || trip < request.RoundTrip) {
			request.RoundTrip = trip
		}
	}
	return request
}

// condition describes the node's program and disk.
func (a *Agent) condition() *peerpb.Condition {
	store := a.config.Store
	condition := &peerpb.Condition{
		Build: a.config.Version.Build().Proto(), MarkedVersion: store.Dir.Format().Field(), DiskFull: store.Space.Room() == storage.Full, DiskReserveBytes: store.Space.ReserveBytes(),
		Clock:        &peerpb.ClockCondition{AheadOfMajority: int64(-a.config.Clock.WallsAhead()), ReplicasAhead: int64(a.config.Host.TimeAhead())},
		Quarantine:   a.config.Host.Quarantine().Suspicion().Cause,
		FormerSelves: a.config.FormerSelves(), Refused: map[uint64]*peerpb.Build{},
	}
	for node, build := range a.config.Transport.Refused() {
		condition.Refused[uint64(node)] = build.Proto()
	}
	return condition
}

func (a *Agent) send(ctx context.Context, to keyspace.NodeID, request *peerpb.ReportRequest) (*peerpb.ReportResponse, error) {
	if c := a.Controller(); c != nil && to == a.config.Node {
		return c.Report(to, request), nil
	} else if to == a.config.Node {
		return nil, controller.ErrNoController
	}
	conn, err := a.config.Transport.Conn(to)
	if err != nil {
		return nil, err
	}
	return peerpb.NewControlClient(conn).Report(ctx, request)
}

// Leave tells the controller that the node is shutting down, so that it is given no more replicas or leaderships.
func (a *Agent) Leave(ctx context.Context) {
	a.leaving.Store(true)
	if contact := a.Contact(); contact != nil {
		ctx, cancel := context.WithTimeout(ctx, searchTimeout)
		defer cancel()
		_, _ = a.send(ctx, contact.Node, a.baseReport()) // if this fails, the controller soon notices the silence
	}
}
