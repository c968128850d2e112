package fsm

import (
	"math"
	"math/big"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// model is the KV service of one tenant, as plain maps.
type model struct {
	now      int64
	records  map[string]storage.Record
	requests map[[2]string]firstRequest
	// highest is the highest version that each key has had.
	highest map[string]uint64
}

type firstRequest struct {
	op     *peerpb.Write
	result *pb.Result
	at     int64
}

func (m *model) live(key string) (storage.Record, bool) {
	r, ok := m.records[key]
	if !ok || r.ExpireTime != 0 && int64(r.ExpireTime) <= m.now {
		return storage.Record{}, false
	}
	return r, true
}

// write returns what an operation must give. Versions are the machine's to choose,
// so the model is told the one that it chose.
func (m *model) write(op *peerpb.Write, version uint64) *pb.Result {
	id := [2]string{string(op.Key), op.RequestId}
	if first, ok := m.requests[id]; ok && op.RequestId != "" && m.now < first.at+int64(requestLife) {
		if !proto.Equal(first.op, op) {
			return &pb.Result{Code: pb.Code_CODE_REQUEST_ID_REUSED}
		}
		m.requests[id] = firstRequest{first.op, first.result, m.now}
		return first.result
	}
	result := m.execute(op, version)
	m.requests[id] = firstRequest{op, result, m.now}
	return result
}

func (m *model) execute(op *peerpb.Write, version uint64) *pb.Result {
	key := string(op.Key)
	old, found := m.live(key)
	refusal := func(code pb.Code, number int64) *pb.Result {
		return &pb.Result{Code: code, Found: found, Version: old.Version, ExpireTime: int64(old.ExpireTime), Number: number}
	}
	next := storage.Record{Value: op.Value, Version: max(version, m.highest[key]+1)}
	switch {
	case op.Ttl != 0:
		next.ExpireTime = storage.Timestamp(m.now + op.Ttl)
	case op.ExpireTime == operation.KeepTTL:
		next.ExpireTime = old.ExpireTime
	default:
		next.ExpireTime = storage.Timestamp(op.ExpireTime)
	}
	var number int64
	switch {
	case op.IfVersion != nil && *op.IfVersion != old.Version:
		return refusal(pb.Code_CODE_VERSION_MISMATCH, 0)
	case op.Kind == pb.Kind_KIND_DELETE, op.Kind == pb.Kind_KIND_EXPIRE && !found:
		delete(m.records, key)
		return &pb.Result{Found: found}
	case op.Kind == pb.Kind_KIND_EXPIRE:
		next.Value, next.Version = old.Value, old.Version
	case op.Kind != pb.Kind_KIND_PUT:
		current, numeric := new(big.Int), true
		if found {
			_, numeric = current.SetString(string(old.Value), 10)
			next.ExpireTime = old.ExpireTime
		}
		if !numeric || !current.IsInt64() {
			return refusal(pb.Code_CODE_NOT_A_NUMBER, 0)
		}
		sum := new(big.Int).Add(current, big.NewInt(op.Delta))
		if number = sum.Int64(); !sum.IsInt64() || op.Min != nil && number < *op.Min || op.Max != nil && number > *op.Max {
			return refusal(pb.Code_CODE_OUT_OF_RANGE, current.Int64())
		}
		next.Value = []byte(sum.String())
	}
	m.records[key], m.highest[key] = next, next.Version
	return &pb.Result{Found: true, Version: next.Version, ExpireTime: int64(next.ExpireTime), Number: number}
}

var (
	keys       = []string{"a", "b", "c"}
	requestIDs = []string{"", "", "", "x", "y"}
)

func (m *model) drawOp(t *rapid.T) *peerpb.Write {
	op := &peerpb.Write{
		Kind: pb.Kind(rapid.Int32Range(int32(pb.Kind_KIND_PUT), int32(pb.Kind_KIND_ADD)).Draw(t, "kind")), Tenant: tenant,
		Key: []byte(rapid.SampledFrom(keys).Draw(t, "key")), RequestId: rapid.SampledFrom(requestIDs).Draw(t, "request id"),
	}
	if op.Kind != pb.Kind_KIND_DELETE {
		op.Ttl = int64(rapid.SampledFrom([]time.Duration{0, time.Second, time.Minute}).Draw(t, "ttl"))
	}
	if op.Kind == pb.Kind_KIND_PUT && op.Ttl == 0 {
		op.ExpireTime = rapid.SampledFrom([]int64{0, operation.KeepTTL, operation.KeepTTL, m.now - 1, m.now + int64(time.Second)}).Draw(t, "expire time")
	}
	if op.Kind == pb.Kind_KIND_PUT {
		op.Value = []byte(rapid.SampledFrom([]string{"1", "-2", "", "pear", "9223372036854775807", "9223372036854775808"}).Draw(t, "value"))
	}
	if op.Kind == pb.Kind_KIND_PUT || op.Kind == pb.Kind_KIND_DELETE {
		op.IfVersion = rapid.Ptr(rapid.SampledFrom([]uint64{0, 1, m.highest[string(op.Key)]}), true).Draw(t, "if version")
	}
	if op.Kind == pb.Kind_KIND_INCREMENT || op.Kind == pb.Kind_KIND_ADD {
		op.Delta = rapid.SampledFrom([]int64{1, -1, 0, 2, math.MaxInt64, math.MinInt64}).Draw(t, "delta")
	}
	if op.Kind == pb.Kind_KIND_INCREMENT {
		op.Min, op.Max = rapid.Ptr(rapid.Int64Range(-1, 0), true).Draw(t, "min"), rapid.Ptr(rapid.Int64Range(1, 2), true).Draw(t, "max")
	}
	return op
}
