// Package shared keeps what a Redis client may leave on one node and ask for on another: loaded scripts
// and the cursors of scans. They are rows of the system partition. Each node also has them in memory, so a
// client that stays on one node goes on working while that partition is down.
package shared

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// rowTimeout allows for one change of leader.
const rowTimeout = 3 * time.Second

type rows struct{ cluster view.Cluster }

// do returns an error for anything but a result that settles the operation. That is never an unknown outcome
// to the client, since every write here may be repeated.
func (r rows) do(ctx context.Context, key string, op *peerpb.Op) (*pb.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, rowTimeout)
	defer cancel()
	op.Tenant, op.Key = string(keyspace.SystemTenant), []byte(key)
	result := r.cluster.Do(ctx, op)
	if result.Code != pb.Code_CODE_OK && result.Code != pb.Code_CODE_OUT_OF_RANGE {
		return nil, route.Err(&pb.Result{Code: pb.Code_CODE_UNREACHABLE, Message: "the system partition: " + result.Message})
	}
	return result, nil
}

// cache keeps the values that were used last. It has two generations, and drops the older when the newer is full.
type cache[K comparable, V any] struct {
	generationBytes int
	bytesOf         func(V) int

	mu           sync.Mutex
	newer, older map[K]V
	newerBytes   int
}

func (c *cache[K, V]) get(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if value, found = c.newer[key]; !found {
		if value, found = c.older[key]; found {
			c.add(key, value)
		}
	}
	return value, found
}

func (c *cache[K, V]) put(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(key, value)
}

// add is called with mu held.
func (c *cache[K, V]) add(key K, value V) {
	if c.newer == nil || c.newerBytes > c.generationBytes {
		c.older, c.newer, c.newerBytes = c.newer, map[K]V{}, 0
	}
	c.newer[key], c.newerBytes = value, c.newerBytes+c.bytesOf(value)
}

func (c *cache[K, V]) drop(matches func(K) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, generation := range []map[K]V{c.newer, c.older} {
		for key := range generation {
			if matches(key) {
				delete(generation, key)
			}
		}
	}
}
