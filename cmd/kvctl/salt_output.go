package main

import (
	"io"
	"slices"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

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
