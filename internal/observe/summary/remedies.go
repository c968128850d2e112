package summary

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// RemedyInForce is a remedy that has not ended, whether or not its heat is still there.
type RemedyInForce struct {
	Remedy string `json:"remedy"`
	// Kind is "key", "range" or "tenant". Where is a key's tenant.
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Where string `json:"where"`
	// Ends is nil if the end is not known. Until says in words how long the remedy lasts.
	Ends  *time.Time `json:"ends"`
	Until string     `json:"until"`
}

func remedyOf(r *pb.RemedyStatus) RemedyInForce {
	kind, name, where := "tenant", r.GetTenant(), ""
	switch {
	case len(r.GetKey()) > 0:
		kind, name, where = "key", string(r.GetKey()), name
	case r.GetRange() != "":
		kind, name = "range", r.GetRange()
	}
	return RemedyInForce{plain.Text(r.GetRemedy()), kind, plain.Text(name), plain.Text(where), timeOrNil(r.GetEndTime()), plain.Text(r.GetUntil())}
}

func timeOrNil(stamp *timestamppb.Timestamp) *time.Time {
	if stamp == nil {
		return nil
	}
	at := stamp.AsTime()
	return &at
}
