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

type saltJSON struct {
	Tenant string `json:"tenant"`
	keyJSON
	Stripes    uint32 `json:"stripes"`
	State      string `json:"state"`
	ByOperator bool   `json:"by_operator"`
}

func jsonSalt(s *pb.SaltStatus) *saltJSON {
	if s == nil {
		return nil
	}
	return &saltJSON{s.Tenant, jsonKey(string(s.Key)), s.Stripes, s.State, s.ByOperator}
}

func saltTable(w io.Writer, partitions []*pb.PartitionStatus) {
	if slices.ContainsFunc(partitions, func(p *pb.PartitionStatus) bool { return len(p.Salts) > 0 }) {
		row(w)
		row(w, "SALTED KEY", "TENANT", "HOME PARTITION", "STRIPES", "STATE", "ASKED BY")
	}
	for _, p := range partitions {
		for _, s := range p.Salts {
			asker := "cluster"
			if s.ByOperator {
				asker = "operator"
			}
			row(w, string(s.Key), s.Tenant, id(p.Id), count(s.Stripes), s.State, asker)
		}
	}
}
