package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/executor"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	upkeepInterval = 250 * time.Millisecond
	// warmUpTime is the most that a new controller waits for the first reports.
	warmUpTime = 2 * time.Second
	// maxOrders bounds the operators' commands that are being carried out.
	maxOrders = 64
)

// sessionID tells one controller from the next. A node that has none reports everything, with 0.
type sessionID uint64

// Controller lasts for one term of the system partition. It answers from memory,
// and is the only writer of the state: it rewrites that on taking over, so that a
// write by its predecessor fails.
type Controller struct {
	agent   *Agent
	records metastore.Records
	journal *metastore.Journal
	loop    *executor.Executor
	load    hotspot.Collector
	books   books
	history heatmap.History
	session sessionID
	resumed []placement.Step

	ctx  context.Context
	stop context.CancelCauseFunc
	// began is monotonic, and beganAt the same moment on the cluster's clock.
	began, beganAt time.Time
	warm           chan struct{} // closed once the nodes have had time to report
	orders         chan struct{} // holds a token for each order

	writing sync.Mutex // held over a change of the state; guards version
	version metastore.Version

	// The loop calls in while it holds its own lock, so mu is never held over a
	// call to the loop.
	mu       sync.Mutex
	state    *peerpb.ClusterState // replaced, never changed in place
	settings settings.Settings    // those of state
	roster   roster
	catalog  catalog
	pins     pins
	// interruptions is when each that has been told of was last reported.
	interruptions map[interruption]time.Time
}

func takeOver(ctx context.Context, stop context.CancelCauseFunc, a *Agent, term keyspace.Term) (*Controller, error) {
	c := &Controller{
		agent: a, records: a.records, session: sessionID(rand.Uint64() | 1), ctx: ctx, stop: stop, began: time.Now(), beganAt: a.config.Clock.Now(),
		warm: make(chan struct{}), orders: make(chan struct{}, maxOrders),
	}
	c.roster = newRoster(c.began)
	var reached func(executor.CrashPoint)
	if a.config.Reached != nil {
		reached = func(point executor.CrashPoint) { a.config.Reached(string(point)) }
	}
	c.loop = executor.New(ctx, stepper{c, c.records}, reached)
	if err := c.fence(term); err != nil {
		return nil, err
	}
	return c, c.recall()
}

func (c *Controller) fence(term keyspace.Term) (err error) {
	if c.state, c.version, err = c.records.State(c.ctx); err != nil {
		return err
	}
	if c.version == 0 {
		c.state = c.agent.State() // this node has just founded the cluster
	}
	if c.state.GetTerm() > uint64(term) {
		return errDeposed
	}
	return c.update(func(state *peerpb.ClusterState) error {
		state.Term = uint64(term)
		return nil
	})
}

// inOffice fails, and stops this controller, if another has taken over. It relies on no timer.
func (c *Controller) inOffice(ctx context.Context) error {
	stored, _, err := c.records.State(ctx)
	c.mu.Lock()
	term := c.state.GetTerm()
	c.mu.Unlock()
	if err == nil && stored.GetTerm() != term {
		c.stop(errDeposed)
		return errDeposed
	}
	return err
}

// recall reads all other records.
func (c *Controller) recall() error {
	descriptors, err := c.records.Descriptors(c.ctx)
	if err != nil {
		return err
	}
	c.catalog = newCatalog(descriptors)
	pinned, err := c.records.Pins(c.ctx)
	if err != nil {
		return err
	}
	c.pins = newPins(pinned)
	if c.resumed, err = c.records.Steps(c.ctx); err != nil {
		return err
	}
	if err = c.openBooks(); err != nil {
		return err
	}
	c.journal, err = c.records.Journal(c.ctx)
	return err
}

// run returns once the controller has stopped, and all its work with it.
func (c *Controller) run() {
	reason := "It leads the system partition, so it runs the controller."
	if len(c.resumed) > 0 {
		reason += fmt.Sprintf(" It resumes %s that the last one left unfinished.", plural(len(c.resumed), "step"))
	}
	c.tell(&pb.Event{Action: "controller", Subject: nodeSubject(c.agent.config.Node), Reason: reason})
	for !c.heardEnough() {
		if !syncx.Sleep(c.ctx, hurry/2) {
			return
		}
	}
	c.loop.Resume(c.resumed)
	close(c.warm)

	var workers sync.WaitGroup
	workers.Go(c.loop.Run)
	workers.Go(c.keepBooks)
	workers.Go(c.keepHistory)
	for told := (toldThrottles{}); syncx.Sleep(c.ctx, upkeepInterval); {
		c.tellInterruptions()
		c.tellThrottles(told)
		// Whatever fails here is found again in the next round.
		if err := errors.Join(c.tendMembers(), c.tendVersion(), c.endCaching(), c.tendLimits(), c.dropOldPins(), c.storeDirectory()); err != nil && c.ctx.Err() == nil {
			c.agent.config.Logger.Warn("the controller could not update its records", "error", err)
		}
	}
	workers.Wait()
	for range maxOrders {
		c.orders <- struct{}{}
	}
}

// heardEnough reports whether all members that seem to be there have reported.
func (c *Controller) heardEnough() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, member := range c.state.GetMembers() {
		node := keyspace.NodeID(member.GetId())
		if c.roster.reports[node].ReportRequest == nil && c.agent.config.Transport.Alive(node) {
			return time.Since(c.began) > warmUpTime
		}
	}
	return true
}

// awaitWarm returns a gRPC error unless the controller has a picture to go by.
func (c *Controller) awaitWarm(ctx context.Context) error {
	select {
	case <-c.warm:
	case <-c.ctx.Done():
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	if c.ctx.Err() != nil {
		return ErrNoController
	}
	return nil
}

// now never jumps, whatever the clocks do during the term.
func (c *Controller) now() time.Time { return c.beganAt.Add(time.Since(c.began)) }

func (c *Controller) currentState() *peerpb.ClusterState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// update changes a copy of the state, and stores it. An error from change is
// passed on, with nothing changed. A failed write leaves the controller unsure of
// what is stored, so it stops, and a new one reads the records again.
func (c *Controller) update(change func(*peerpb.ClusterState) error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	state := proto.CloneOf(c.currentState())
	if err := change(state); err != nil {
		return err
	}
	state.Revision++
	version, err := c.records.SetState(c.ctx, state, c.version)
	if err != nil {
		c.stop(err)
		return status.Errorf(codes.Unavailable, "the controller has stopped: %v", err)
	}
	c.version = version
	c.mu.Lock()
	c.state, c.settings = state, settingsOf(state)
	c.mu.Unlock()
	c.agent.adopt(state)
	return nil
}

// errUnchanged ends an update that has nothing to do.
var errUnchanged = errors.New("nothing to change")

// amend is update for a change that returns its events, which are told once it is stored.
// With no events, or with errUnchanged, nothing is stored and nothing has failed.
func (c *Controller) amend(change func(*peerpb.ClusterState) ([]*pb.Event, error)) error {
	var events []*pb.Event
	err := c.update(func(state *peerpb.ClusterState) (err error) {
		if events, err = change(state); err == nil && len(events) == 0 {
			return errUnchanged
		}
		return err
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, event := range events {
		c.tell(event)
	}
	return nil
}

// report takes in what a node says of itself, and returns what it has yet to learn.
func (c *Controller) report(from keyspace.NodeID, request *peerpb.ReportRequest) *peerpb.ReportResponse {
	c.mu.Lock()
	defer c.mu.Unlock()
	response := &peerpb.ReportResponse{Session: uint64(c.session)}
	if request.GetRevision() < c.state.GetRevision() {
		response.State = c.state
	}
	fresh := request.GetSession() == 0
	if metastore.Member(c.state, from) == nil || !fresh && sessionID(request.GetSession()) != c.session {
		return response
	}
	if request.GetLoad() != nil {
		c.load.Add(c.now(), from, request.GetLoad())
	}
	c.catalog.take(from, request.GetReplicas())
	response.Usage = c.books.take(from, request.GetUsage())
	c.roster.take(time.Now(), from, request)
	since := directoryVersion(request.GetDirectoryVersion())
	if fresh {
		since = 0
	}
	response.Routes, response.DirectoryVersion = c.catalog.since(since), uint64(c.catalog.version)
	return response
}
