// Package metastore keeps the cluster's own records in the system partition, and decodes the cluster
// state. The records are ordinary keys, so no write is atomic with any other. Where two controllers
// could overlap, a write is conditional on the record's version.
package metastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// These are the records' keys and key prefixes. They are part of the disk format.
const (
	stateKey         = "state"
	lastPartitionKey = "last-partition"
	descriptorPrefix = "descriptor/"
	stepPrefix       = "step/"
	constraintPrefix = "pin/"
	eventPrefix      = "event/"
	usagePrefix      = "usage/"
	heatPrefix       = "heat/"
)

// ErrConflict says that someone else has written the record since it was read.
var ErrConflict = errors.New("another controller has changed the record")

// Version is the version of a record, or 0 if the record does not exist.
type Version uint64

// Router gets operations to the system partition.
type Router interface {
	Do(context.Context, *peerpb.Op) *pb.Result
	Scan(context.Context, route.Scan) ([]*pb.Entry, *route.Scan, error)
}

// Records reads and writes the records. It is safe for concurrent use. After any error but
// ErrConflict, a write may or may not have been applied.
type Records struct{ router Router }

// New returns the records that a router leads to.
func New(router Router) Records { return Records{router: router} }

// numbered returns a key that sorts by its number.
func numbered[N ~uint64](prefix string, n N) string { return fmt.Sprintf("%s%020d", prefix, uint64(n)) }

func (r Records) do(ctx context.Context, key string, op *peerpb.Op) (*pb.Result, error) {
	op.Tenant, op.Key = string(keyspace.SystemTenant), []byte(key)
	result := r.router.Do(ctx, op)
	if result.GetCode() == pb.Code_CODE_VERSION_MISMATCH {
		return result, ErrConflict
	}
	if err := route.Err(result); err != nil {
		return result, fmt.Errorf("the system partition: %w", err)
	}
	return result, nil
}

func (r Records) get(ctx context.Context, key string, into proto.Message) (Version, error) {
	result, err := r.do(ctx, key, &peerpb.Op{Kind: pb.Kind_KIND_GET})
	if err != nil || !result.GetFound() {
		return 0, err
	}
	return Version(result.GetVersion()), decode([]byte(key), result.GetValue(), into)
}

// put writes a record. The write is conditional only if a version is given.
func (r Records) put(ctx context.Context, key string, record proto.Message, ifVersion *Version) (Version, error) {
	value, err := proto.Marshal(record)
	if err != nil {
		return 0, fmt.Errorf("record %s: %w", key, err)
	}
	result, err := r.do(ctx, key, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Value: value, IfVersion: (*uint64)(ifVersion)})
	return Version(result.GetVersion()), err
}

func (r Records) delete(ctx context.Context, key string) error {
	_, err := r.do(ctx, key, &peerpb.Op{Kind: pb.Kind_KIND_DELETE})
	return err
}

func decode(key, value []byte, into proto.Message) error {
	if err := proto.Unmarshal(value, into); err != nil {
		return fmt.Errorf("record %q is damaged: %w", key, err)
	}
	return nil
}

func under(prefix string) route.Scan {
	return route.Scan{Tenant: keyspace.SystemTenant, Start: []byte(prefix), End: keyspace.PrefixEnd([]byte(prefix))}
}

// message is a pointer to a generated struct.
type message[T any] interface {
	*T
	proto.Message
}

// each decodes the records of a scan, up to its limit if it has one, and passes each to use.
func each[T any, P message[T]](ctx context.Context, r Records, scan route.Scan, use func(P, *pb.Entry) error) error {
	left := cmp.Or(scan.Limit, math.MaxInt)
	for rest := &scan; rest != nil && left > 0; {
		page, next, err := r.router.Scan(ctx, *rest)
		if err != nil {
			return fmt.Errorf("the system partition: %w", err)
		}
		for _, entry := range page[:min(len(page), left)] {
			record := P(new(T))
			if err := decode(entry.GetKey(), entry.GetValue(), record); err != nil {
				return err
			}
			if err := use(record, entry); err != nil {
				return err
			}
		}
		rest, left = next, left-len(page)
	}
	return nil
}

// list returns all records under a prefix.
func list[T any, P message[T]](ctx context.Context, r Records, prefix string) (records []P, err error) {
	err = each(ctx, r, under(prefix), func(record P, _ *pb.Entry) error {
		records = append(records, record)
		return nil
	})
	return records, err
}
