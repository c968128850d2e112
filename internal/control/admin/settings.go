package admin

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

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
	describe := func(values settings.Overrides) *pb.ListSettingsResponse {
		return &pb.ListSettingsResponse{Settings: slicex.Map(wanted, func(d settings.Definition) *pb.Setting { return describeSetting(d, values) })}
	}
	response, err := ask(ctx, s.forwarder, request, pb.AdminClient.ListSettings, func(c *controller.Controller) (*pb.ListSettingsResponse, error) {
		return describe(c.Settings.Get()), nil
	})
	if status.Code(err) == codes.NotFound { // the controller runs an older build
		values, err := s.config.Agent.StoredSettings(ctx)
		return describe(values), err
	}
	return response, err
}

// SetSetting implements pb.AdminServer.
func (s *Server) SetSetting(ctx context.Context, request *pb.SetSettingRequest) (*pb.Setting, error) {
	setting, err := settings.Lookup(request.GetName())
	if err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	if err := requireVersion(ctx, s, setting.Needs(request.GetValue()), "this value of "+setting.Name); err != nil {
		return nil, err
	}
	response, err := ask(ctx, s.forwarder, request, pb.AdminClient.SetSetting, func(c *controller.Controller) (*pb.Setting, error) {
		values, err := c.Settings.Set(ctx, setting, request.GetValue())
		changed := describeSetting(setting, values)
		if setting.Name == settings.Replicas {
			changed.Note = replicationOf(s.config.Agent.State(), values.Resolve().Replicas).shortage()
		}
		return changed, err
	})
	if status.Code(err) == codes.NotFound { // the controller runs an older build
		from := setting.In(s.config.Agent.State().GetSettings())
		values, err := s.config.Agent.StoreSetting(ctx, setting, request.GetValue())
		if to := setting.In(values); err == nil && to != from {
			s.events.record(ctx, controller.SettingChanged(setting, from, to))
		}
		return describeSetting(setting, values), err
	}
	return response, err
}

func describeSetting(setting settings.Definition, values settings.Overrides) *pb.Setting {
	return &pb.Setting{Name: setting.Name, Value: setting.In(values), DefaultValue: setting.Default(), Description: setting.Description}
}
