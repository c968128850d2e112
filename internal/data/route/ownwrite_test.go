package route

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The map may lose the span again, and then reads go by the key's address in lane 0.
func TestOwnWriteToALaneOutdatesWhatWasCachedBeforeTheSpan(t *testing.T) {
	atDesk(t, HotKeysConfig{}, func(t *testing.T, d *desk) {
		r := routerWith(t, nil)
		r.hot = d.HotKeys
		d.fill(new(pb.Result))
		r.Learn(bucketedRoute())
		r.wrote(&peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "t", Lane: 1, Key: []byte("viral")})
		time.Sleep(time.Nanosecond)
		d.wantMiss("the key was written", get(new(time.Hour)))
	})
}

func bucketedRoute() keyspace.Route {
	span := keyspace.Span{Range: keyspace.KeyRange("t", 0, nil, nil), Lanes: 1}
	return keyspace.Route{Descriptor: keyspace.Descriptor{ID: 2, Epoch: 2, Range: keyspace.UserRange, Spans: keyspace.Spans{span}}}
}
