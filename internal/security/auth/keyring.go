package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type digest = [sha256.Size]byte

// Keyring is a node's copy of the cluster's tokens. Until the first Set, it answers that it does not
// know them yet. It is safe for concurrent use.
type Keyring struct {
	setting sync.Mutex
	grants  atomic.Pointer[map[digest]*Grant] // by the hash of the secret; replaced, never changed in place
}

// Set replaces the tokens, and revokes the grants of those that are gone. The other tokens keep
// their grants, since a token's permissions never change.
func (k *Keyring) Set(access *peerpb.Access) {
	k.setting.Lock()
	defer k.setting.Unlock()
	old := *cmp.Or(k.grants.Load(), new(map[digest]*Grant))
	next := make(map[digest]*Grant, len(access.GetTokens()))
	for _, stored := range access.GetTokens() {
		hash := digest(stored.GetSecretSha256())
		if next[hash] = old[hash]; next[hash] == nil {
			next[hash] = grantOf(stored.GetToken())
		}
	}
	k.grants.Store(&next)
	for hash, grant := range old {
		if next[hash] == nil {
			grant.revoked.Store(true)
			grant.cancel()
		}
	}
}

// find returns the grant of a secret, or the error to send to the caller. It looks the secret up
// by its hash, so the time that it takes reveals nothing about any secret.
func (k *Keyring) find(secret string) (*Grant, error) {
	grants := k.grants.Load()
	if grants == nil {
		return nil, errNoTokensYet
	}
	if grant, ok := (*grants)[sha256.Sum256([]byte(secret))]; ok {
		return grant, nil
	}
	return nil, errUnknownToken
}

func grantOf(token *pb.Token) *Grant {
	grant := &Grant{name: token.GetName(), rank: rankTenant, writable: map[keyspace.Tenant]bool{}}
	if token.GetAdmin() {
		grant.rank = rankAdmin
	} else if token.GetMonitor() {
		grant.rank = rankMonitor
	}
	for _, tenant := range sortedSet(slices.Concat(token.GetRead(), token.GetWrite())) {
		grant.writable[keyspace.Tenant(tenant)] = slices.Contains(token.GetWrite(), tenant)
		grant.ranges = append(grant.ranges, keyspace.TenantRange(keyspace.Tenant(tenant)), keyspace.NumberedRange(keyspace.Tenant(tenant)))
	}
	slices.SortFunc(grant.ranges, func(a, b keyspace.Range) int { return cmp.Compare(a.Start, b.Start) })
	grant.lasts, grant.cancel = context.WithCancel(context.Background())
	return grant
}
