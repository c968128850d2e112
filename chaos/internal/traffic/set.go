package traffic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// New keys go under new prefixes this often, which bounds the length of a scan.
	setGeneration = 2 * hotPhase
	// Set values are padded to this size, so that logs and partitions fill up.
	setValueBytes = 600
)

// set inserts keys, deletes some of them, and scans.
type set struct{ *Traffic }

func (t *Traffic) generation() int { return int(t.now() / setGeneration) }

// setPrefixes returns the prefixes of a generation's keys. One lies inside the generation's hot
// range, where followers answer scans.
func setPrefixes(generation int) []string {
	apart := fmt.Sprintf("set/%03d", generation)
	return []string{apart, apart, hotKey(2*generation+1, hotRangeKeys/2).Key + "/set"}
}

func (t *Traffic) setKey() string { return t.newKey(pick(t.random, setPrefixes(t.generation()))) }

func (s *set) run(ctx context.Context) {
	s.pace(ctx, 40*time.Millisecond, 64, func(start func(func())) {
		if s.chance(0.25) {
			start(func() { s.scan(ctx) })
		} else {
			start(func() { s.insert(ctx) })
		}
	})
}

func (s *set) insert(ctx context.Context) {
	request := history.Request{Workload: history.Set, Kind: history.Put, Tenant: pick(s.random, tenants), Key: s.setKey()}
	if s.write(ctx, request).Outcome == history.Done && s.chance(0.2) && syncx.Sleep(ctx, time.Second) {
		request.Kind = history.Delete
		s.write(ctx, request)
	}
}

func (s *set) scan(ctx context.Context) {
	prefix := pick(s.random, setPrefixes(max(0, s.generation()-s.random.IntN(4)/3)))
	from := s.random.IntN(192)
	s.do(ctx, s.anySender(), history.Request{
		Workload: history.Set, Kind: history.Scan, Tenant: pick(s.random, tenants), Reverse: s.chance(0.5),
		Key: fmt.Sprintf("%s/%02x", prefix, from), EndKey: fmt.Sprintf("%s/%02x~", prefix, from+s.random.IntN(256-from)),
	})
}

func (s *set) lastReadings() []history.Request {
	var scans []history.Request
	for generation := range s.generation() + 1 {
		for _, tenant := range tenants {
			for _, prefix := range slices.Compact(setPrefixes(generation)) {
				scans = append(scans, history.Request{Workload: history.Set, Kind: history.Scan, Tenant: tenant, Key: prefix + "/", EndKey: prefix + "0"})
			}
		}
	}
	return scans
}

func valueOf(r history.Request) []byte {
	if r.Workload == history.Set {
		return make([]byte, setValueBytes)
	}
	return []byte(r.Value)
}
