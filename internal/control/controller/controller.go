// Package controller runs the cluster's own affairs on the node that leads the system partition.
// A Controller lasts for one raft term of that partition. It keeps the cluster's records, takes
// the nodes' reports, gives the planner its snapshots and carries out operators' commands.
//
// It is the only writer of the cluster state, and fences off its predecessor by rewriting that
// state when it takes over. It answers from memory. Exported methods return gRPC errors. Reads and
// writes of data never wait for it, and the planner decides where partitions go.
//
// Locks are taken in this order: stateStore.writing, the executor's lock, view.mu, UsageLedger.mu.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/executor"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// maintenanceInterval is how often the controller compares its records with the nodes' reports.
	maintenanceInterval = 250 * time.Millisecond
	// warmUpTime is the longest that a new controller waits for the first reports.
	warmUpTime = 2 * time.Second
	// pollInterval is how often a call that waits for reports looks at them again.
	pollInterval = 25 * time.Millisecond
)

// SessionID tells one controller from the next. A node that has no session sends 0, and reports everything.
type SessionID uint64

// Config is what a controller needs of the node that it runs on.
type Config struct {
	Cluster keyspace.ClusterID
	Node    keyspace.NodeID
	Build   version.Build
	Clock   *clock.Clock
	Router  *route.Router
	Logger  *slog.Logger

	// Linked reports whether this node's link to another one works.
	Linked func(keyspace.NodeID) bool
	// Identify asks whoever listens at an address who it is.
	Identify func(ctx context.Context, address string) (*peerpb.IdentifyResponse, error)
	// LocalState returns the state that the node has kept, and Adopt gives the node a newer one.
	LocalState func() *peerpb.ClusterState
	Adopt      func(*peerpb.ClusterState)
	// Push gives a member the state, if it lacks it, and has that member report.
	Push func(context.Context, keyspace.NodeID, *peerpb.PushRequest)
	// Reached is called at each of the executor's crash points. Only fault tests set it.
	Reached func(point string)
}

// Controller wires the parts of the control plane together and runs their background work.
// It and all its parts are safe for concurrent use.
type Controller struct {
	Members    *Members
	Partitions *Partitions
	Tenants    *Tenants
	Limits     *Limits
	Throttles  *Throttles
	Salts      *Salts
	CachedKeys *CachedKeys
	Settings   *Settings
	Tokens     *Tokens
	Usage      *UsageLedger

	term        *term
	records     metastore.Records
	view        *view
	store       *stateStore
	events      *eventLog
	snapshots   *snapshots
	executor    *executor.Executor
	commands    *commandRunner
	constraints *constraintStore
	upgrader    *upgrader
	pusher      *pusher
	heat        *heatKeeper
	clock       *clock.Clock
	logger      *slog.Logger

	session SessionID
	load    hotspot.Collector
	history heatmap.History
	resumed []placement.Step // the steps that the last controller left unfinished
}

// TakeOver returns the controller for a raft term of the system partition, once it has fenced off
// its predecessor and read the records. The controller works until ctx ends, and calls stop to end it.
func TakeOver(ctx context.Context, stop context.CancelCauseFunc, config Config, raftTerm keyspace.Term) (*Controller, error) {
	c := newController(ctx, stop, config)
	if err := c.store.fence(raftTerm, config.LocalState); err != nil {
		return nil, err
	}
	if err := c.readRecords(); err != nil {
		return nil, err
	}
	// No node could report until now, so the time that all this took must not count as their silence.
	c.term.began, c.term.beganAt = time.Now(), config.Clock.Now()
	c.view.nodes = newNodeReports(c.term.began)
	return c, nil
}

// newController connects the parts, and does no I/O.
func newController(ctx context.Context, stop context.CancelCauseFunc, config Config) *Controller {
	t := &term{ctx: ctx, stop: stop, began: time.Now(), beganAt: config.Clock.Now(), warm: make(chan struct{})}
	v := &view{self: config.Node, linked: config.Linked, nodes: newNodeReports(t.began)}
	v.constraints = constraints{map[keyspace.Address]bool{}, map[keyspace.PartitionID]time.Time{}}
	records, router := metastore.New(config.Router), config.Router
	c := &Controller{term: t, view: v, records: records, clock: config.Clock, logger: config.Logger, session: SessionID(rand.Uint64() | 1)}
	c.events = &eventLog{term: t, view: v, history: &c.history, logger: c.logger}
	c.pusher = &pusher{term: t, view: v, send: config.Push, due: syncx.NewSignal()}
	c.store = &stateStore{term: t, records: records, view: v, events: c.events, stored: func(state *peerpb.ClusterState) {
		config.Adopt(state)
		c.pusher.due.Raise()
		c.executor.Wake()
	}}
	c.Usage = &UsageLedger{term: t, records: records, view: v, logger: c.logger, askForReports: c.pusher.due}
	c.snapshots = &snapshots{term: t, view: v, load: &c.load, ledger: c.Usage}
	c.heat = &heatKeeper{term: t, view: v, snapshots: c.snapshots, records: records, logger: c.logger, history: &c.history, restored: make(chan struct{})}
	c.constraints = &constraintStore{term: t, records: records, view: v}

	cluster := &executorCluster{
		Records: records, PartitionIDs: &metastore.PartitionIDs{Records: records},
		term: t, view: v, store: c.store, events: c.events, snapshots: c.snapshots, router: router,
	}
	c.executor = executor.New(ctx, cluster, config.Reached)
	c.snapshots.executor = c.executor
	c.commands = &commandRunner{term: t, snapshots: c.snapshots, executor: c.executor, slots: make(chan struct{}, maxCommands)}

	c.Members = &Members{
		term: t, view: v, store: c.store, events: c.events, snapshots: c.snapshots,
		cluster: config.Cluster, build: config.Build, identify: config.Identify, down: map[keyspace.NodeID]bool{},
	}
	c.Partitions = &Partitions{view: v, events: c.events, snapshots: c.snapshots, commands: c.commands, constraints: c.constraints}
	c.Tenants = &Tenants{
		term: t, view: v, store: c.store, snapshots: c.snapshots, commands: c.commands, constraints: c.constraints, ledger: c.Usage, router: router,
	}
	c.Limits = &Limits{view: v, store: c.store, ledger: c.Usage, clock: c.clock}
	c.Throttles = &Throttles{view: v, events: c.events, announced: announcedThrottles{}}
	c.Salts = &Salts{term: t, records: records, view: v, store: c.store, events: c.events, snapshots: c.snapshots, router: router}
	c.CachedKeys = &CachedKeys{store: c.store, clock: c.clock}
	c.Settings = &Settings{view: v, store: c.store}
	c.Tokens = &Tokens{term: t, view: v, store: c.store}
	c.upgrader = &upgrader{view: v, store: c.store}
	return c
}

// readRecords loads all records but the state. Nothing else uses the controller yet, so it takes no lock.
func (c *Controller) readRecords() error {
	descriptors, err := c.records.Descriptors(c.term.ctx)
	if err != nil {
		return err
	}
	c.view.directory = newDirectory(descriptors)
	stored, err := c.records.Constraints(c.term.ctx)
	if err != nil {
		return err
	}
	for _, constraint := range stored {
		c.view.constraints.add(constraint)
	}
	if c.resumed, err = c.records.Steps(c.term.ctx); err != nil {
		return err
	}
	if err = c.Usage.open(); err != nil {
		return err
	}
	c.events.journal, err = c.records.Journal(c.term.ctx)
	return err
}

// Run does the controller's background work. It returns once the controller has stopped, and all
// its goroutines and commands with it.
func (c *Controller) Run() {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(c.pusher.run)
	workers.Go(c.heat.run)
	var resumes reason.Reason
	if len(c.resumed) > 0 {
		resumes = reason.Format("It resumes %s that the previous controller left unfinished.", plural(len(c.resumed), "step"))
	}
	c.events.emit(aboutNode("controller", c.view.self, "It leads the system partition, so it runs the controller. %s", resumes))
	if c.term.await(c.term.ctx, warmUpTime-time.Since(c.term.began), func() bool { return c.view.allReportedSince(c.term.began) }); c.term.ctx.Err() != nil {
		return
	}
	c.executor.Resume(c.resumed)
	close(c.term.warm)

	workers.Go(c.executor.Run)
	workers.Go(c.Usage.run)
	for syncx.Sleep(c.term.ctx, maintenanceInterval) {
		c.Salts.announceInterruptions()
		c.Throttles.announce()
		// Whatever fails here is found again in the next round.
		err := errors.Join(c.Members.reconcile(), c.upgrader.advance(), c.CachedKeys.expire(), c.Limits.reconcile(), c.Tokens.reconcile(), c.constraints.expire(), c.storeDirectory())
		if err != nil && c.term.ctx.Err() == nil {
			c.logger.Warn("the controller could not update its records", "error", err)
		}
	}
	workers.Wait()
	c.commands.wait()
}

// Report takes in what a node says about itself, and returns what that node has yet to learn.
func (c *Controller) Report(from keyspace.NodeID, request *peerpb.ReportRequest) *peerpb.ReportResponse {
	c.view.mu.Lock()
	defer c.view.mu.Unlock()
	response := &peerpb.ReportResponse{Session: uint64(c.session)}
	if request.GetRevision() < c.view.state.GetRevision() {
		response.State = c.view.state
	}
	fresh := request.GetSession() == 0
	if metastore.Member(c.view.state, from) == nil || !fresh && SessionID(request.GetSession()) != c.session {
		return response
	}
	if request.GetLoad() != nil {
		c.load.Add(c.term.now(), from, request.GetLoad())
	}
	c.view.directory.take(from, request.GetReplicas())
	response.Usage = c.Usage.take(from, request.GetUsage())
	c.view.nodes.take(time.Now(), from, request)
	if request.GetUrgent() {
		c.executor.Wake()
	}
	since := DirectoryVersion(request.GetDirectoryVersion())
	if fresh {
		since = 0
	}
	response.Routes, response.DirectoryVersion = c.view.directory.since(since), uint64(c.view.directory.version)
	return response
}

// Emit records an event that something outside the controller has seen.
func (c *Controller) Emit(event metastore.Event) { c.events.emit(event) }

// Explain says what the planner is doing about an address, or why it does nothing.
func (c *Controller) Explain(address keyspace.Address) string { return c.executor.Explain(address) }

// Remedies returns the planner's remedies and operators' salts and isolations that are in force.
func (c *Controller) Remedies() []placement.Remedy { return c.executor.Remedies() }

// Home returns the address at which a key is stored, given its address in lane 0.
func (c *Controller) Home(address keyspace.Address) keyspace.Address { return c.view.home(address) }
