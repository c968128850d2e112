package agent

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
)

// Record logs and stores an event that happens now. It needs the system partition, but no
// controller. If the event cannot be stored, the node's log still has it.
func (a *Agent) Record(ctx context.Context, event metastore.Event) {
	if c := a.Controller(); c != nil {
		c.Emit(event)
		return
	}
	event.Time = timestamppb.New(a.config.Clock.Now())
	event.Log(a.config.Logger, a.Settings().RedactKeys)
	journal, err := a.records.Journal(ctx)
	if err == nil {
		err = journal.Append(ctx, event, a.config.Version.Protocol())
	}
	if err != nil {
		a.config.Logger.Warn("an event could not be stored", "error", err)
	}
}
