package resptest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Memory stands in for a cluster. Its keys never expire. The zero value is ready, and is safe for concurrent use.
type Memory struct {
	// Before, if it is set, is called before each operation. Any result that it returns is the operation's.
	Before func(*peerpb.Op) *pb.Result

	mu      sync.Mutex
	records map[string]*pb.Result
	version uint64
}

// Do carries out a call or a transaction.
func (m *Memory) Do(_ context.Context, op *peerpb.Op) *pb.Result {
	if m.Before != nil {
		if result := m.Before(op); result != nil {
			return result
		}
	}
	return m.Apply(op)
}

// Apply is Do without Before.
func (m *Memory) Apply(op *peerpb.Op) *pb.Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	calls, next, whole := op.Calls, map[string]*pb.Result{}, new(pb.Result)
	if len(calls) == 0 {
		calls = []*peerpb.Op{op}
	}
	maps.Copy(next, m.records)
	for i, call := range calls {
		result := m.call(next, op.Tenant+"\x00"+string(call.Key), call)
		if result.Code != pb.Code_CODE_OK {
			return &pb.Result{Code: result.Code, Index: new(uint32(i))}
		}
		whole.Results = append(whole.Results, result)
	}
	if m.records = next; len(op.Calls) == 0 {
		return whole.Results[0]
	}
	return whole
}

func (m *Memory) call(records map[string]*pb.Result, name string, call *peerpb.Op) *pb.Result {
	old := records[name]
	if old == nil {
		old = new(pb.Result)
	}
	if call.IfVersion != nil && *call.IfVersion != old.Version || call.IfExpireTime != nil && *call.IfExpireTime != old.ExpireTime {
		return &pb.Result{Code: pb.Code_CODE_VERSION_MISMATCH}
	}
	switch m.version++; {
	case operation.KeepsTTL(call):
		records[name] = &pb.Result{Found: true, Value: call.Value, Version: m.version, ExpireTime: old.ExpireTime}
	case call.Kind == pb.Kind_KIND_PUT:
		records[name] = &pb.Result{Found: true, Value: call.Value, Version: m.version, ExpireTime: call.ExpireTime}
	case call.Kind == pb.Kind_KIND_INCREMENT:
		n, _ := strconv.ParseInt(string(old.Value), 10, 64)
		records[name] = &pb.Result{Found: true, Value: strconv.AppendInt(nil, n+call.Delta, 10), Version: m.version, ExpireTime: old.ExpireTime}
	case call.Kind == pb.Kind_KIND_DELETE:
		delete(records, name)
	case call.Kind == pb.Kind_KIND_EXPIRE && old.Found:
		records[name] = &pb.Result{Found: true, Value: old.Value, Version: old.Version, ExpireTime: call.ExpireTime}
	}
	return cmp.Or(records[name], old)
}

// Scan returns keys only, and all up to the limit.
func (m *Memory) Scan(_ context.Context, scan route.Scan) (page []*pb.Entry, rest *route.Scan, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.records)) {
		key, own := strings.CutPrefix(name, string(scan.Tenant)+"\x00")
		if own && key >= string(scan.Start) && (len(scan.End) == 0 || key < string(scan.End)) && len(page) < scan.Limit {
			page = append(page, &pb.Entry{Key: []byte(key)})
		}
	}
	return page, nil, nil
}
