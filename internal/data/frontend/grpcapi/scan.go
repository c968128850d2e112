package grpcapi

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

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
	scan := whole
	if r.PageToken != "" {
		if scan, err = resume(whole, r.PageToken); err != nil {
			return nil, rpc.Invalid("%v", err)
		}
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
		response.NextPageToken = pageToken(whole, *rest)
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

// A page token is a checksum and the key at which to go on. The checksum covers the scan's
// bounds too, so that a token of another scan is refused.

func pageToken(whole, rest route.Scan) string {
	key := rest.Start
	if whole.Reverse {
		key = rest.End
	}
	return base64.RawURLEncoding.EncodeToString(append(tokenChecksum(whole, key), key...))
}

func tokenChecksum(whole route.Scan, key []byte) []byte {
	covered := fmt.Appendf(nil, "%s %x %x %t %x", whole.Tenant, whole.Start, whole.End, whole.Reverse, key)
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(covered))
}

func resume(whole route.Scan, token string) (route.Scan, error) {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil && len(decoded) > crc32.Size && len(decoded) <= crc32.Size+operation.MaxKeyBytes+1 {
		key := decoded[crc32.Size:]
		inside := bytes.Compare(key, whole.Start) >= 0 && (len(whole.End) == 0 || bytes.Compare(key, whole.End) <= 0)
		if inside && bytes.Equal(decoded[:crc32.Size], tokenChecksum(whole, key)) {
			return whole.Resume(key), nil
		}
	}
	return whole, errors.New("page_token is not from a scan with this tenant, range and direction")
}
