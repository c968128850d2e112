package grpcapi

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (s kvService) Scan(ctx context.Context, r *pb.ScanRequest) (*pb.ScanResponse, error) {
	whole, err := scanOf(r)
	if err != nil {
		return nil, rpc.Invalid("%v", err)
	}
	scan, err := whole.AtToken(r.PageToken)
	if err != nil {
		return nil, rpc.Invalid("%v", err)
	}
	client, err := clientOf(ctx, s.gateway.Cluster())
	if err != nil {
		return nil, err
	}
	result, rest := s.gateway.Scan(ctx, client, scan)
	if result.Code != pb.Code_CODE_OK {
		return nil, errorOf(result)
	}
	page := result.Scan.Entries
	response := &pb.ScanResponse{Items: make([]*pb.Item, len(page))}
	for i, entry := range page {
		response.Items[i] = &pb.Item{Key: entry.Key, Value: entry.Value, Version: entry.Version, ExpireTime: timestamp(entry.ExpireTime)}
	}
	if rest != nil {
		response.NextPageToken = whole.Token(*rest)
	}
	return response, nil
}

func scanOf(r *pb.ScanRequest) (route.Scan, error) {
	scan, err := route.NewScan(r.Tenant, r.Prefix, r.Start, r.End)
	scan.Reverse, scan.KeysOnly, scan.Limit = r.Reverse, r.KeysOnly, int(r.Limit)
	if r.Limit < 0 || r.Limit > operation.MaxScanItems {
		return scan, fmt.Errorf("limit is %d; it must be 0 to %d", r.Limit, operation.MaxScanItems)
	}
	return scan, err
}
