package resp

import (
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/shared"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// errorOf words the refusal of something that was not applied. It avoids TRYAGAIN and CLUSTERDOWN, for which
// some clients repeat a whole pipeline, with the commands that did take effect.
func errorOf(refusal *pb.Result) wire.Reply {
	switch code := refusal.Code; {
	case code == pb.Code_CODE_DENIED:
		return wire.Error("NOPERM " + refusal.Message)
	case code == pb.Code_CODE_DISK_FULL, refusal.Hint.GetThrottled().GetCause() == pb.Throttled_CAUSE_STORAGE_LIMIT:
		return wire.Error("OOM " + refusal.Message)
	case code == pb.Code_CODE_THROTTLED:
		return wire.Errorf("THROTTLED %s; retry after %s", refusal.Message, operation.RetryAfter(refusal).Round(time.Millisecond))
	case operation.Final(refusal), code == pb.Code_CODE_UPGRADE_PENDING:
		return wire.Error("ERR " + refusal.Message)
	}
	return wire.Error("UNAVAILABLE " + refusal.Message)
}

// readError is errorOf for the failure of something that changes no keys.
func readError(err error) wire.Reply {
	if refusal, ok := errors.AsType[*route.Error](err); ok {
		return errorOf(refusal.Result)
	}
	if errors.Is(err, shared.ErrFull) {
		return wire.Error("OOM " + err.Error())
	}
	return wire.Error("ERR " + err.Error())
}
