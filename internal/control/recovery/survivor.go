package recovery

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const recordName = "recovery"

// The moments at which tests stop a node. The first two are a coordinator's.
const (
	afterHalting      = "recover/halted-one"
	afterFirstRebuild = "recover/rebuilt-first"
	afterHaltStored   = "recover/halt-stored"
	afterPlanStored   = "recover/plan-stored"
	afterReplay       = "recover/replayed"
	afterReplace      = "recover/replaced"
	afterStateStored  = "recover/state-stored"
)

// CrashPoints returns all that Survivor.Reached may be told of.
func CrashPoints() []string {
	return []string{afterHaltStored, afterHalting, afterPlanStored, afterReplay, afterReplace, afterStateStored, afterFirstRebuild}
}

// Running is what a member knows while it runs, beyond what is on its disk.
type Running struct {
	Directory keyspace.Directory
	LivePeers []*peerpb.PeerAddress
}

// Survivor is one node's part in recoveries. Its exported fields describe that node. It is safe for concurrent use.
type Survivor struct {
	peerpb.UnimplementedRecoveryServer

	Address  string
	Store    *storage.Store
	Identity func() *peerpb.Identity
	Now      func() time.Time
	Logger   *slog.Logger
	// Running returns nil unless the node runs as a member.
	Running func() *Running
	// Quarantine says why the node cannot trust its replicas, or is empty.
	Quarantine func() (string, error)
	// Restart starts the node anew, after it has returned. Resume starts the member of a halted node.
	Restart func()
	Resume  func() error
	// Reached is told of each crash point. Only tests set it.
	Reached func(point string)

	mu     sync.Mutex // held over each call, and to replace record
	record atomic.Pointer[peerpb.RecoveryRecord]
	// halted is set from a start at which the record has a halt, until the member runs.
	halted atomic.Bool
}

// Open reads the node's record, and finishes a plan that a crash has cut short. It reports whether the
// node is halted, and so must not run its member. It is called once, before the node serves.
func (s *Survivor) Open() (halted bool, err error) {
	record := new(peerpb.RecoveryRecord)
	if err := proto.Unmarshal(s.Store.Local(recordName), record); err != nil {
		return false, fmt.Errorf("the record of a recovery on disk is damaged: %w", err)
	}
	if s.record.Store(record); record.Halt != nil && record.Plan != nil {
		return false, s.carryOut(record.Plan)
	}
	s.halted.Store(record.Halt != nil)
	return record.Halt != nil, nil
}

// Reason tells a user why the node does not serve, or is empty if it is not halted.
func (s *Survivor) Reason() string {
	if !s.halted.Load() {
		return ""
	}
	command := "kvctl recover --yes"
	if lost := s.record.Load().GetHalt().GetLost(); len(lost) > 0 {
		command = "kvctl recover --lost " + IDList(lost) + " --yes"
	}
	return "the node has halted for a recovery; if that was cut short, run `" + command + "` again"
}

func (s *Survivor) save(record *peerpb.RecoveryRecord) {
	data, err := proto.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("recovery: marshal record %v: %v", record, err))
	}
	s.Store.SetLocal(recordName, data)
	s.record.Store(record)
}

func (s *Survivor) reached(point string) {
	if s.Reached != nil {
		s.Reached(point)
	}
}

// ownState returns the state on the node's disk, or a gRPC error unless a request is meant for this node.
func (s *Survivor) ownState(to *peerpb.Addressee) (*peerpb.ClusterState, error) {
	if id := s.Identity(); id.GetNode() == 0 || id.GetNode() != to.GetNode() || id.GetClusterId() != to.GetClusterId() {
		return nil, status.Errorf(codes.Unavailable, "this is not node %d of cluster %.64s", to.GetNode(), to.GetClusterId())
	}
	state, err := agent.LoadState(s.Store)
	return state, internal(err)
}

func internal(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Internal, err.Error())
}

// known returns the descriptors that the node has heard of, without their replicas.
func (s *Survivor) known() []*pb.Descriptor {
	running := s.Running()
	if running == nil {
		return s.record.Load().GetKnown()
	}
	return slicex.Map(running.Directory, func(route keyspace.Route) *pb.Descriptor {
		route.Replicas = nil
		return route.Descriptor.Proto()
	})
}

// Survey implements peerpb.RecoveryServer.
func (s *Survivor) Survey(_ context.Context, request *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, err := s.ownState(request.GetTo())
	if err != nil {
		return nil, err
	}
	survey, err := partition.TakeSurvey(s.Store)
	if err != nil {
		return nil, internal(err)
	}
	view := s.Store.View()
	defer view.Close()
	remains, err := metastore.ReadRemains(view, survey.SystemRecord)
	quarantine, unread := s.Quarantine()
	if err := cmp.Or(err, unread); err != nil {
		return nil, internal(err)
	}
	record := s.record.Load()
	response := &peerpb.SurveyResponse{
		Incarnation: state.GetIncarnation(), State: state, Halted: s.halted.Load(),
		Record: &peerpb.RecoveryRecord{Halt: record.GetHalt(), Plan: record.GetPlan(), HaltedFor: record.GetHaltedFor()},
		Copies: survey.Copies, Known: slices.Concat(s.known(), remains.Descriptors), LastPartition: uint64(remains.LastPartition), LastEvent: remains.LastEvent, Quarantine: quarantine,
	}
	if remains.State.GetRevision() > state.GetRevision() {
		response.State = remains.State
	}
	if running := s.Running(); running != nil {
		response.LivePeers = running.LivePeers
	}
	return response, nil
}

// errOvertaken makes a coordinator's caller try again, with a new survey.
var errOvertaken = status.Error(codes.Unavailable, "another run of the recovery has come first")

// Halt implements peerpb.RecoveryServer.
func (s *Survivor) Halt(_ context.Context, request *peerpb.HaltRequest) (*peerpb.HaltResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, err := s.ownState(request.GetTo())
	if err != nil {
		return nil, err
	}
	record, halt := s.record.Load(), request.GetHalt()
	switch promised := record.GetHalt(); {
	case state.GetIncarnation() != request.GetFromIncarnation() || promised != nil && record.GetPlan() != nil,
		halt.GetIncarnation() <= max(state.GetIncarnation(), record.GetHaltedFor()):
		return nil, errOvertaken
	case promised.GetIncarnation() == halt.GetIncarnation() && slices.Equal(promised.GetLost(), halt.GetLost()):
		return new(peerpb.HaltResponse), nil
	case promised.GetIncarnation() >= halt.GetIncarnation():
		return nil, errOvertaken
	}
	// An older build would not know that it must not run the replicas.
	if err := s.Store.Dir.RaiseFormat(version.Recovery); err != nil {
		return nil, internal(err)
	}
	s.save(&peerpb.RecoveryRecord{Halt: halt, Known: s.known()})
	s.reached(afterHaltStored)
	if record.GetHalt() == nil {
		s.Logger.Warn("this node restarts and halts for a recovery", "lost", IDList(halt.GetLost()), "incarnation", halt.GetIncarnation())
		s.Restart()
	}
	return new(peerpb.HaltResponse), nil
}

// Rebuild implements peerpb.RecoveryServer.
func (s *Survivor) Rebuild(_ context.Context, request *peerpb.RebuildRequest) (*peerpb.RebuildResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, err := s.ownState(request.GetTo())
	if err != nil {
		return nil, err
	}
	record, plan := s.record.Load(), request.GetPlan()
	isFor := func(incarnation uint64, lost []uint64) bool {
		return incarnation != 0 && plan.GetSummary().GetIncarnation() == incarnation && slices.Equal(plan.GetSummary().GetLost(), lost)
	}
	switch stored := record.GetPlan().GetSummary(); {
	case record.GetHalt() == nil && isFor(stored.GetIncarnation(), stored.GetLost()):
		return &peerpb.RebuildResponse{Plan: record.GetPlan()}, nil
	case record.GetHalt() == nil && state.GetIncarnation() < plan.GetSummary().GetIncarnation():
		return nil, refusal("it has not halted for the recovery, so its data directory must be an old copy; stop it, and add it to --lost")
	case !s.halted.Load() || stored != nil || state.GetIncarnation() != plan.GetFromIncarnation(),
		!request.GetFinishing() && !isFor(record.Halt.GetIncarnation(), record.Halt.GetLost()):
		return nil, errOvertaken
	}
	s.save(&peerpb.RecoveryRecord{Halt: record.Halt, Plan: plan})
	s.reached(afterPlanStored)
	if err := s.carryOut(plan); err != nil {
		return nil, internal(err)
	}
	defer s.halted.Store(false)
	return &peerpb.RebuildResponse{Plan: plan}, internal(s.Resume())
}
