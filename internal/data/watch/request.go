package watch

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Keys is the keys [Start, End) of a tenant. An empty End means no bound.
type Keys struct {
	Tenant     keyspace.Tenant
	Start, End string
}

// Request is a watch that has been checked.
type Request struct {
	Keys
	KeysOnly, ChangesOnly bool
	// resumed is what the request's cursor says, or nil.
	resumed *cursor
}

// Parse checks a request. Its error names the field that is wrong.
func Parse(r *pb.WatchRequest) (Request, error) {
	scan, err := route.NewScan(r.Tenant, r.Prefix, r.Start, r.End)
	switch {
	case err != nil:
		return Request{}, err
	case len(r.Key) > operation.MaxKeyBytes:
		return Request{}, fmt.Errorf("key is %d bytes; the limit is %d", len(r.Key), operation.MaxKeyBytes)
	case len(r.Key) > 0 && len(r.Prefix)+len(r.Start)+len(r.End) > 0:
		return Request{}, errors.New("key cannot be combined with prefix, start or end")
	case len(r.Key) > 0:
		scan.Start, scan.End = r.Key, append(slices.Clip(r.Key), 0)
	case len(scan.End) > 0 && bytes.Equal(scan.Start, scan.End):
		return Request{}, errors.New("start equals end, so the range [start, end) has no key to watch")
	}
	request := Request{Keys: Keys{scan.Tenant, string(scan.Start), string(scan.End)}, KeysOnly: r.KeysOnly, ChangesOnly: r.ChangesOnly}
	if r.Cursor != "" {
		request.resumed, err = parseCursor(request.Keys, r.Cursor)
	}
	return request, err
}

// inLane returns the addresses that the keys would have in one lane.
func (k Keys) inLane(lane keyspace.Lane) keyspace.Range {
	return keyspace.KeyRange(k.Tenant, lane, []byte(k.Start), []byte(k.End))
}
