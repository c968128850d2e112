package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/executor"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	stepPatience = 20 * time.Second
	// A copy may get this small a part of snapshot-rate, which it shares.
	copySlowdown = 10
)

// stepper is the cluster as placement's loop sees it.
type stepper struct {
	c *Controller
	metastore.Records
}

func (s stepper) Now() time.Time { return s.c.now() }

func (s stepper) Snapshot() (placement.Snapshot, placement.Policy) { return s.c.loadedPicture() }

func (s stepper) Route(address keyspace.Address) (keyspace.Route, bool) {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if route := s.c.catalog.directory.Find(keyspace.Position{Address: address}); route != nil {
		return *route, true
	}
	return keyspace.Route{}, false
}

func (s stepper) Change(ctx context.Context, at keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	response := s.c.agent.config.Router.ChangeAt(ctx, at, request)
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.c.catalog.learn(routesFrom(response.GetRoutes()))
	return response
}

func (s stepper) Timeout(step placement.Step) time.Duration {
	if step.Action != placement.AddReplica && step.Action != placement.MoveReplica {
		return stepPatience
	}
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	seconds := copySlowdown * s.c.catalog.entry(step.Partition).survey.GetSizeBytes() / s.c.settings.SnapshotBytesPerSecond
	return 3*stepPatience + time.Duration(seconds)*time.Second
}

func (s stepper) Reroute(ctx context.Context, step placement.Step) error {
	tenant, _, key := step.Key.Decode()
	switch {
	case step.Tenant != "":
		return s.c.placeTenant(step)
	case step.Action == placement.Salt:
		return salt.Salt(ctx, s.c.agent.config.Router, tenant, key, step.Lanes, false)
	case step.Action == placement.Unsalt:
		return salt.Unsalt(ctx, s.c.agent.config.Router, tenant, key)
	case step.Action == placement.FunnelWrites || step.Releases == placement.FunnelWrites:
		return s.funnelWrites(step)
	}
	return s.spreadReads(step)
}

func (s stepper) funnelWrites(step placement.Step) error {
	return s.c.update(func(state *peerpb.ClusterState) error {
		state.FunnelledKeys = slices.DeleteFunc(state.FunnelledKeys, func(key []byte) bool { return keyspace.Address(key) == step.Key })
		switch {
		case step.Action == placement.Release:
		case len(state.FunnelledKeys) >= placement.MaxFunnelledKeys:
			return fmt.Errorf("the writes of %d keys are funnelled already, which is the limit", placement.MaxFunnelledKeys)
		default:
			state.FunnelledKeys = append(state.FunnelledKeys, []byte(step.Key))
		}
		return nil
	})
}

func (s stepper) spreadReads(step placement.Step) error {
	return s.c.update(func(state *peerpb.ClusterState) error {
		if step.Key != "" {
			state.SpreadKeys = slices.DeleteFunc(state.SpreadKeys, func(key []byte) bool { return keyspace.Address(key) == step.Key })
		} else {
			state.SpreadRanges = slices.DeleteFunc(state.SpreadRanges, func(span *peerpb.Span) bool { return metastore.RangeOf(span) == step.Range })
		}
		switch {
		case step.Action == placement.Release:
		case len(state.SpreadKeys)+len(state.SpreadRanges) >= placement.MaxSpread:
			return fmt.Errorf("reads are already spread for %d keys and ranges, which is the limit", placement.MaxSpread)
		case step.Key != "":
			state.SpreadKeys = append(state.SpreadKeys, []byte(step.Key))
		default:
			state.SpreadRanges = append(state.SpreadRanges, metastore.SpanOf(step.Range))
		}
		return nil
	})
}

func (s stepper) Report(_ context.Context, outcome executor.Outcome, step placement.Step, detail string) {
	event := &pb.Event{Action: string(step.Action), Diagnosis: string(step.Diagnosis), Subject: step.Subject(), Reason: reason.Plain(step.Reason), Partition: uint64(step.Partition)}
	if step.Key != "" {
		aboutKey(event, step.Key)
	} else if step.Action == placement.Bucket {
		event.Subject = "keys under " + step.Within.Start.String()
		event.Tenant, event.Start, event.End = string(step.Within.Start.Tenant()), []byte(step.Within.Start), []byte(step.Within.End)
	} else {
		event.Tenant, event.Start, event.End = string(step.Tenant), []byte(step.Range.Start), []byte(max(step.Range.End, step.Right.Range.End))
	}
	switch outcome {
	case executor.Done:
	case executor.GivenUp:
		event.Action, event.Reason = "give-up", fmt.Sprintf("Gave up a %s: %s. The plan was: %s", step.Action, detail, reason.Plain(step.Reason))
	case executor.OnlyObserved:
		event.Action, event.Reason = "observe", fmt.Sprintf("Would %s, but only observing: %s", step.Action, reason.Plain(step.Reason))
	case executor.Declined:
		event.Action = "give-up"
	case executor.Settled:
		event.Action, event.Reason = "outcome", detail
	}
	s.c.tell(event)
}
