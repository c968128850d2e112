package main

import (
	"io"
	"slices"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// spanJSON is a bucketed span. An empty Start or End means that it has no bound on that side.
type spanJSON struct {
	Tenant string  `json:"tenant"`
	Start  keyJSON `json:"start"`
	End    keyJSON `json:"end"`
	Lanes  uint32  `json:"lanes"`
	shardByJSON
}

func jsonSpan(s *pb.SpanStatus) *spanJSON {
	if s == nil {
		return nil
	}
	return &spanJSON{s.Tenant, jsonKey(string(s.Start)), jsonKey(string(s.End)), s.Lanes, jsonShardBy(s.ShardBy)}
}

// spanTable shows each span once. A span that crosses partitions is listed by each of them.
func spanTable(w io.Writer, partitions []*pb.PartitionStatus) {
	var spans []*pb.SpanStatus
	for _, p := range partitions {
		spans = append(spans, p.Spans...)
	}
	spans = slices.CompactFunc(spans, func(a, b *pb.SpanStatus) bool { return a.Tenant == b.Tenant && slices.Equal(a.Start, b.Start) })
	if len(spans) == 0 {
		return
	}
	row(w)
	row(w, "BUCKETED FROM", "UP TO", "TENANT", "LANES", "SHARD BY")
	for _, s := range spans {
		row(w, orDash(string(s.Start)), orDash(string(s.End)), s.Tenant, count(s.Lanes), orDash(string(s.ShardBy)))
	}
}
