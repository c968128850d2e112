package admin

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/settings"
	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxStaleness = time.Hour
	maxCacheTime = 24 * time.Hour
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// checkID refuses an id that was left out.
func checkID(field string, id uint64) error {
	if id == 0 {
		return invalid("%s is 0; ids count from 1", field)
	}
	return nil
}

func addressOf(tenant string, key []byte, leastKeyBytes int) (keyspace.Address, error) {
	tenant = cmp.Or(tenant, string(keyspace.DefaultTenant))
	if err := wire.CheckTenant(tenant); err != nil {
		return "", invalid("%v", err)
	}
	if len(key) < leastKeyBytes || len(key) > wire.MaxKeyBytes {
		return "", invalid("key is %d bytes; it must be %d to %d", len(key), leastKeyBytes, wire.MaxKeyBytes)
	}
	return keyspace.Encode(keyspace.Tenant(tenant), 0, key), nil
}

// DrainNode implements pb.AdminServer.
func (s *Server) DrainNode(request *pb.DrainNodeRequest, stream progressStream) error {
	if err := checkID("node", request.GetNode()); err != nil {
		return err
	}
	return command(s, request, stream, pb.AdminClient.DrainNode, func(c *control.Controller, send func(*pb.Progress)) error {
		if request.GetCancel() {
			return c.Undrain(stream.Context(), keyspace.NodeID(request.GetNode()), send)
		}
		return c.Drain(stream.Context(), keyspace.NodeID(request.GetNode()), send)
	})
}

// RemoveNode implements pb.AdminServer.
func (s *Server) RemoveNode(request *pb.RemoveNodeRequest, stream progressStream) error {
	if err := checkID("node", request.GetNode()); err != nil {
		return err
	}
	return command(s, request, stream, pb.AdminClient.RemoveNode, func(c *control.Controller, send func(*pb.Progress)) error {
		return c.Remove(stream.Context(), keyspace.NodeID(request.GetNode()), send)
	})
}

// SplitPartition implements pb.AdminServer.
func (s *Server) SplitPartition(request *pb.SplitPartitionRequest, stream progressStream) error {
	at, err := addressOf(request.GetTenant(), request.GetKey(), 0)
	if err != nil {
		return err
	}
	if request.GetLane() > math.MaxUint8 {
		return invalid("lane is %d; it must be at most %d", request.GetLane(), math.MaxUint8)
	}
	at = keyspace.Encode(at.Tenant(), keyspace.Lane(request.GetLane()), request.GetKey())
	return command(s, request, stream, pb.AdminClient.SplitPartition, func(c *control.Controller, send func(*pb.Progress)) error {
		return c.Split(stream.Context(), at, send)
	})
}

// MergePartition names the neighbour before it begins, or a repeat would absorb
// the next one too.
func (s *Server) MergePartition(request *pb.MergePartitionRequest, stream progressStream) (err error) {
	if err := checkID("partition", request.GetPartition()); err != nil {
		return err
	}
	if request.GetPartition() == uint64(keyspace.SystemPartition) {
		return status.Error(codes.FailedPrecondition, "the system partition never splits or merges")
	}
	if request.GetRight() == 0 {
		if request.Right, err = s.neighbour(stream.Context(), request.GetPartition()); err != nil {
			return err
		}
	}
	return command(s, request, stream, pb.AdminClient.MergePartition, func(c *control.Controller, send func(*pb.Progress)) error {
		return c.Merge(stream.Context(), keyspace.PartitionID(request.GetPartition()), keyspace.PartitionID(request.GetRight()), send)
	})
}

func (s *Server) neighbour(ctx context.Context, left uint64) (uint64, error) {
	list, err := s.ListPartitions(ctx, &pb.ListPartitionsRequest{})
	if err != nil {
		return 0, err
	}
	partitions := list.GetPartitions()
	switch at := slices.IndexFunc(partitions, func(p *pb.PartitionStatus) bool { return p.GetId() == left }); at {
	case -1:
		return 0, control.NoSuchPartition(keyspace.PartitionID(left))
	case len(partitions) - 1:
		return 0, status.Errorf(codes.FailedPrecondition, "partition %d is the last one, so it has no right neighbour to absorb", left)
	default:
		return partitions[at+1].GetId(), nil
	}
}

// MovePartition implements pb.AdminServer.
func (s *Server) MovePartition(request *pb.MovePartitionRequest, stream progressStream) error {
	if err := cmp.Or(checkID("partition", request.GetPartition()), checkID("from", request.GetFrom()), checkID("to", request.GetTo())); err != nil {
		return err
	}
	if request.GetFrom() == request.GetTo() {
		return invalid("from and to are both node %d; they must differ", request.GetTo())
	}
	return command(s, request, stream, pb.AdminClient.MovePartition, func(c *control.Controller, send func(*pb.Progress)) error {
		return c.Move(stream.Context(), keyspace.PartitionID(request.GetPartition()), keyspace.NodeID(request.GetFrom()), keyspace.NodeID(request.GetTo()), send)
	})
}

// LeadPartition implements pb.AdminServer.
func (s *Server) LeadPartition(request *pb.LeadPartitionRequest, stream progressStream) error {
	if err := cmp.Or(checkID("partition", request.GetPartition()), checkID("node", request.GetNode())); err != nil {
		return err
	}
	return command(s, request, stream, pb.AdminClient.LeadPartition, func(c *control.Controller, send func(*pb.Progress)) error {
		return c.Lead(stream.Context(), keyspace.PartitionID(request.GetPartition()), keyspace.NodeID(request.GetNode()), send)
	})
}

// ListSettings implements pb.AdminServer.
func (s *Server) ListSettings(ctx context.Context, request *pb.ListSettingsRequest) (*pb.ListSettingsResponse, error) {
	wanted := settings.Definitions()
	if name := request.GetName(); name != "" {
		setting, err := settings.Lookup(name)
		if err != nil {
			return nil, status.Error(codes.NotFound, err.Error())
		}
		wanted = []settings.Definition{setting}
	}
	return ask(ctx, s, request, pb.AdminClient.ListSettings, func(c *control.Controller) (*pb.ListSettingsResponse, error) {
		response, values := new(pb.ListSettingsResponse), c.Settings()
		for _, setting := range wanted {
			response.Settings = append(response.Settings, describeSetting(setting, values))
		}
		return response, nil
	})
}

// SetSetting implements pb.AdminServer.
func (s *Server) SetSetting(ctx context.Context, request *pb.SetSettingRequest) (*pb.Setting, error) {
	setting, err := settings.Lookup(request.GetName())
	if err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	return ask(ctx, s, request, pb.AdminClient.SetSetting, func(c *control.Controller) (*pb.Setting, error) {
		values, err := c.Set(setting, request.GetValue())
		return describeSetting(setting, values), err
	})
}

func describeSetting(setting settings.Definition, values settings.Overrides) *pb.Setting {
	return &pb.Setting{Name: setting.Name, Value: setting.In(values), DefaultValue: setting.Default(), Description: setting.Description}
}

// CacheKey implements pb.AdminServer.
func (s *Server) CacheKey(ctx context.Context, request *pb.CacheKeyRequest) (*pb.CacheKeyResponse, error) {
	address, err := addressOf(request.GetTenant(), request.GetKey(), 1)
	err = cmp.Or(err, checkDuration("staleness", request.GetStaleness(), maxStaleness), checkDuration("duration", request.GetDuration(), maxCacheTime))
	if err != nil {
		return nil, err
	}
	return ask(ctx, s, request, pb.AdminClient.CacheKey, func(c *control.Controller) (*pb.CacheKeyResponse, error) {
		until, err := c.Cache(c.Home(address), request.GetStaleness().AsDuration(), request.GetDuration().AsDuration())
		return &pb.CacheKeyResponse{Until: timestamppb.New(until)}, err
	})
}

func checkDuration(field string, given *durationpb.Duration, most time.Duration) error {
	if d := given.AsDuration(); !given.IsValid() || d <= 0 || d > most {
		return invalid("%s is %s; it must be above zero and at most %s", field, settings.FormatDuration(d), settings.FormatDuration(most))
	}
	return nil
}
