package shared

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A tenant's stored scripts have at most loadedBytes. EVAL stores none past evaluatedBytes, so that
	// a program which builds a new script for every call leaves room for SCRIPT LOAD.
	loadedBytes    = 8 << 20
	evaluatedBytes = 2 << 20
	scriptRowBytes = 256
	// Compiled scripts may take one part in cacheShare of a node's memory.
	cacheShare    = 64
	deletedAtOnce = 64
)

// ErrFull means that a tenant has no room for another script.
var ErrFull = errors.New("the tenant's scripts take 8 MiB already; SCRIPT FLUSH removes them")

// Scripts keeps the scripts of all tenants. A tenant shares its scripts with its numbered tenants. It is
// safe for concurrent use.
type Scripts struct {
	rows
	compiled cache[scriptName, *script.Script]
	// failed is when the system partition last did not answer.
	failed atomic.Pointer[time.Time]
}

type scriptName struct {
	owner keyspace.Tenant
	sha   script.SHA
}

func nameOf(tenant keyspace.Tenant, sha script.SHA) scriptName {
	owner, _ := tenant.Owner()
	return scriptName{owner, sha}
}

func (n scriptName) key() string     { return "resp/script/" + string(n.owner) + "/" + string(n.sha) }
func (n scriptName) sizeKey() string { return "resp/script-bytes/" + string(n.owner) }

// NewScripts returns a node's scripts.
func NewScripts(cluster view.Cluster, memoryBytes int64) *Scripts {
	const compiledBytes, compiledPerSourceByte = 32 << 10, 16
	s := &Scripts{rows: rows{cluster}}
	s.compiled.generationBytes = int(memoryBytes / cacheShare / 2)
	s.compiled.bytesOf = func(s *script.Script) int { return compiledBytes + compiledPerSourceByte*len(s.Source) }
	return s
}

// Cached returns a script if this node has it in memory, or nil.
func (s *Scripts) Cached(tenant keyspace.Tenant, sha script.SHA) *script.Script {
	found, _ := s.compiled.get(nameOf(tenant, sha))
	return found
}

// Compile returns a source's script and keeps it in memory. It reports whether this node has not seen it before.
func (s *Scripts) Compile(tenant keyspace.Tenant, source []byte) (compiled *script.Script, isNew bool, err error) {
	if compiled = s.Cached(tenant, script.Digest(source)); compiled != nil {
		return compiled, false, nil
	}
	if compiled, err = script.Compile(bytes.Clone(source)); err == nil {
		s.compiled.put(nameOf(keyspace.Tenant([]byte(tenant)), compiled.SHA), compiled) // the tenant may point into a frame
	}
	return compiled, true, err
}

// Find returns a script that any node has stored, or nil. It also returns nil while the system partition is
// down, so that the client sends the source.
func (s *Scripts) Find(ctx context.Context, tenant keyspace.Tenant, sha script.SHA) *script.Script {
	if found := s.Cached(tenant, sha); found != nil || s.resting() {
		return found
	}
	row, err := s.do(ctx, nameOf(tenant, sha).key(), &peerpb.Op{Kind: pb.Kind_KIND_GET})
	if s.note(err); !row.GetFound() {
		return nil
	}
	found, _, _ := s.Compile(tenant, row.Value) // the client learns why it does not compile when it sends it
	return found
}

// Load stores a script for all nodes, and fails only with ErrFull. While the system partition is down, the
// script is known just to the nodes that have compiled it.
func (s *Scripts) Load(ctx context.Context, tenant keyspace.Tenant, loaded *script.Script) error {
	err := s.store(ctx, nameOf(tenant, loaded.SHA), loaded.Source, loadedBytes)
	if s.note(err); errors.Is(err, ErrFull) {
		return err
	}
	return nil
}

// Offer stores a script that was given to EVAL, if it can. If not, another node says NOSCRIPT, and is sent it again.
func (s *Scripts) Offer(ctx context.Context, tenant keyspace.Tenant, evaluated *script.Script) {
	if !s.resting() {
		s.note(s.store(ctx, nameOf(tenant, evaluated.SHA), evaluated.Source, evaluatedBytes))
	}
}

func (s *Scripts) note(err error) {
	if err != nil && !errors.Is(err, ErrFull) {
		s.failed.Store(new(time.Now()))
	}
}

// resting is true for a while after a failure, so that the EVAL which follows a NOSCRIPT does not wait as well.
func (s *Scripts) resting() bool {
	failed := s.failed.Load()
	return failed != nil && time.Since(*failed) < rowTimeout
}

// store counts a script before it writes it, so a failure or a race can only make the count too high.
func (s *Scripts) store(ctx context.Context, name scriptName, source []byte, limit int64) error {
	if row, err := s.do(ctx, name.key(), &peerpb.Op{Kind: pb.Kind_KIND_GET}); err != nil || row.Found {
		return err
	}
	size, err := s.do(ctx, name.sizeKey(), &peerpb.Op{Kind: pb.Kind_KIND_GET})
	if err != nil {
		return err
	}
	added := int64(scriptRowBytes + len(source))
	if stored, _ := strconv.ParseInt(string(size.Value), 10, 64); stored+added > limit { // an absent count is 0
		return ErrFull
	}
	if size, err = s.do(ctx, name.sizeKey(), &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Delta: added, Max: &limit}); err != nil {
		return err
	}
	if size.Code == pb.Code_CODE_OUT_OF_RANGE {
		return ErrFull
	}
	_, err = s.do(ctx, name.key(), &peerpb.Op{Kind: pb.Kind_KIND_PUT, Value: source})
	return err
}

// Delete removes a tenant's stored scripts. Each node must then be told to Forget them.
func (s *Scripts) Delete(ctx context.Context, tenant keyspace.Tenant) error {
	all := nameOf(tenant, "")
	prefix := []byte(all.key())
	for {
		keys, err := view.Store{Context: ctx, Cluster: s.cluster, Tenant: keyspace.SystemTenant}.List(prefix, keyspace.PrefixEnd(prefix), operation.DefaultScanItems)
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			_, err = s.do(ctx, all.sizeKey(), &peerpb.Op{Kind: pb.Kind_KIND_DELETE})
			return err
		}
		var deletes errgroup.Group
		deletes.SetLimit(deletedAtOnce)
		for _, key := range keys {
			deletes.Go(func() error {
				_, err := s.do(ctx, string(key), &peerpb.Op{Kind: pb.Kind_KIND_DELETE})
				return err
			})
		}
		if err := deletes.Wait(); err != nil {
			return err
		}
	}
}

// Forget drops a tenant's scripts from this node's memory.
func (s *Scripts) Forget(tenant keyspace.Tenant) {
	owner, _ := tenant.Owner()
	s.compiled.drop(func(name scriptName) bool { return name.owner == owner })
}
