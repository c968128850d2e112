package auth

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type digest = [sha256.Size]byte

// Keyring is a node's copy of the cluster's tokens. The zero value has not been
// told of them yet. It is safe for concurrent use.
type Keyring struct {
	setting sync.Mutex
	keys    atomic.Pointer[map[digest]key] // replaced, never changed in place
}

type key struct {
	grant *Grant
	end   context.CancelFunc
}

// Set replaces the tokens, and revokes the grants of those that are gone. What a
// secret allows never changes, so the others keep theirs.
func (k *Keyring) Set(access *peerpb.Access) {
	k.setting.Lock()
	defer k.setting.Unlock()
	var old map[digest]key
	if keys := k.keys.Load(); keys != nil {
		old = *keys
	}
	next := make(map[digest]key, len(access.GetTokens()))
	for _, stored := range access.GetTokens() {
		hash := digest(stored.GetSecretSha256())
		if next[hash] = old[hash]; next[hash].grant == nil {
			next[hash] = newKey(stored.GetToken())
		}
	}
	k.keys.Store(&next)
	for hash, key := range old {
		if next[hash].grant == nil {
			key.grant.revoked.Store(true)
			key.end()
		}
	}
}

// find returns the grant of a secret, or an error for its bearer. The look-up goes
// by the hash, so its timing says nothing about any secret.
func (k *Keyring) find(secret string) (*Grant, error) {
	keys := k.keys.Load()
	if keys == nil {
		return nil, errNoTokensYet
	}
	if key, ok := (*keys)[sha256.Sum256([]byte(secret))]; ok {
		return key.grant, nil
	}
	return nil, errUnknownToken
}

func newKey(token *pb.Token) key {
	grant := &Grant{name: token.GetName(), rank: rankOf(token), writable: map[keyspace.Tenant]bool{}}
	for _, tenant := range token.GetRead() {
		grant.writable[keyspace.Tenant(tenant)] = false
	}
	for _, tenant := range token.GetWrite() {
		grant.writable[keyspace.Tenant(tenant)] = true
	}
	for _, tenant := range slices.Sorted(maps.Keys(grant.writable)) {
		grant.ranges = append(grant.ranges, keyspace.TenantRange(tenant))
	}
	lasts, end := context.WithCancel(context.Background())
	grant.lasts = lasts
	return key{grant, end}
}
