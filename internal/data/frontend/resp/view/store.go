package view

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Cluster carries out operations, as a router does. Its errors are *route.Error.
type Cluster interface {
	Do(context.Context, *peerpb.Op) *pb.Result
	Scan(context.Context, route.Scan) (page []*pb.Entry, rest *route.Scan, err error)
}

// Store is a tenant's keys in a cluster, for the length of one request. It is a Source.
type Store struct {
	Context context.Context
	Cluster Cluster
	Tenant  keyspace.Tenant
}

// Do carries out some calls as one transaction, or a lone one by itself. If it succeeds, or a lone call
// fails its condition, there is a result for each.
func (s Store) Do(calls []*peerpb.Op) (results []*pb.Result, whole *pb.Result) {
	return s.DoInto(nil, calls)
}

// DoInto is Do for a caller that has room for a lone call's result, and so saves an allocation.
func (s Store) DoInto(room []*pb.Result, calls []*peerpb.Op) (results []*pb.Result, whole *pb.Result) {
	if only := calls[0]; len(calls) == 1 && operation.Public.Of(only.Kind) {
		only.Tenant = string(s.Tenant)
		whole = s.Cluster.Do(s.Context, only)
		return append(room[:0], whole), whole
	}
	txn := operation.NewTxn(string(s.Tenant), calls)
	txn.Key = calls[0].Key
	whole = s.Cluster.Do(s.Context, txn)
	return whole.Results, whole
}

// Read implements Source.
func (s Store) Read(keys [][]byte) ([]Record, error) {
	gets := make([]*peerpb.Op, len(keys))
	for i, key := range keys {
		gets[i] = &peerpb.Op{Kind: pb.Kind_KIND_GET, Key: key}
	}
	if len(gets) == 1 {
		gets[0].MaxStaleness = new(int64(0)) // an operator may have had the key cached
	}
	results, whole := s.Do(gets)
	if err := route.Err(whole); err != nil {
		return nil, err
	}
	records := make([]Record, len(keys))
	for i := range records {
		records[i] = RecordOf(results[i])
	}
	return records, nil
}

// List implements Source.
func (s Store) List(start, end []byte, limit int) (keys [][]byte, err error) {
	for rest := (&route.Scan{Tenant: s.Tenant, Start: start, End: end, KeysOnly: true}); rest != nil && len(keys) < limit; {
		var page []*pb.Entry
		rest.Limit = limit - len(keys)
		if page, rest, err = s.Cluster.Scan(s.Context, *rest); err != nil {
			return nil, err
		}
		for _, entry := range page {
			keys = append(keys, entry.Key)
		}
	}
	return keys, nil
}
