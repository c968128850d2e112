package agent

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
)

// StoredSettings reads the settings from the system partition, without the controller.
func (a *Agent) StoredSettings(ctx context.Context) (settings.Overrides, error) {
	state, _, err := a.records.State(ctx)
	if err != nil {
		return nil, controller.ErrNoController
	}
	return state.GetSettings(), nil
}

// StoreSetting changes a setting that the controller does not know because it runs an older build.
// This happens with upgrade.hold, which must be set before the last node is upgraded. The
// controller's next write of the state then fails, and its successor reads the state again.
func (a *Agent) StoreSetting(ctx context.Context, setting settings.Definition, value string) (settings.Overrides, error) {
	state, at, err := a.records.State(ctx)
	if err != nil || at == 0 {
		return nil, controller.ErrNoController
	}
	if state.Settings, err = setting.Set(state.GetSettings(), value); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	state.Revision++
	if _, err := a.records.SetState(ctx, state, at); err != nil {
		return nil, status.Errorf(codes.Unavailable, "the setting may not have been stored: %v", err)
	}
	a.adopt(state)
	return state.GetSettings(), nil
}
