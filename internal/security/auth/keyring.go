package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type digest = [sha256.Size]byte

// reviewInterval is how late a secret may end, and how exact the time of its last use is.
const reviewInterval = 250 * time.Millisecond

// Keyring is a node's copy of the cluster's tokens. It ends each secret on time by itself, and notes
// when each was last used. Until the first Set, it answers that it does not know the tokens yet. It is
// safe for concurrent use.
type Keyring struct {
	mu      sync.Mutex                         // held to replace secrets, and guards the plain fields of each
	secrets atomic.Pointer[map[digest]*secret] // by their hashes; replaced, never changed in place
}

// secret is a token's present secret, or one whose overlap has not been seen to end.
type secret struct {
	grant atomic.Pointer[Grant]

	token *pb.Token
	old   bool
	// expiry is zero for a secret that lasts. lastUse is on this node, and storedUse is what the cluster's state has.
	expiry, lastUse, storedUse time.Time
}

// Set replaces the tokens, and withdraws the grants of the secrets that are gone. The other secrets keep
// their grants, since a token's permissions never change.
func (k *Keyring) Set(access *peerpb.Access, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before, next := k.all(), make(map[digest]*secret, len(access.GetTokens()))
	keep := func(hash []byte, token *pb.Token, old bool, expiry, use *timestamppb.Timestamp) {
		s := before[digest(hash)]
		if s == nil {
			s = new(secret)
			s.grant.Store(grantOf(token))
		}
		s.token, s.old, s.expiry, s.storedUse = token, old, timeOf(expiry), timeOf(use)
		s.review(now)
		next[digest(hash)] = s
	}
	for _, stored := range access.GetTokens() {
		token := stored.GetToken()
		keep(stored.GetSecretSha256(), token, false, token.GetExpireTime(), token.GetLastUseTime())
		for _, old := range stored.GetOldSecrets() {
			keep(old.GetSha256(), token, true, old.GetExpireTime(), old.GetLastUseTime())
		}
	}
	k.secrets.Store(&next)
	for hash, s := range before {
		if next[hash] == nil {
			s.grant.Load().end(errRevoked)
		}
	}
}

func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

func (k *Keyring) all() map[digest]*secret {
	if secrets := k.secrets.Load(); secrets != nil {
		return *secrets
	}
	return nil
}

// Run reviews the secrets by the cluster's clock, until ctx ends.
func (k *Keyring) Run(ctx context.Context, now func() time.Time) {
	for syncx.AwaitBeat(ctx, reviewInterval) {
		k.review(now())
	}
}

func (k *Keyring) review(now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.all() {
		s.review(now)
	}
}

// review notes a use, and ends the secret if its time has come. A reset of the cluster's time moves both
// the clock and the expiry, and a node may see either move first. So a secret that has ended only by
// this node's reckoning can begin again, with a new grant.
func (s *secret) review(now time.Time) {
	grant := s.grant.Load()
	if grant.used.Swap(false) && !grant.ended.Load() {
		s.lastUse = now
	} else if s.lastUse.Sub(now) > time.Second {
		// The clock has been set back. Once it got there again, this would pass for a new use.
		s.lastUse = time.Time{}
	}
	switch over := s.token.GetExpired() || !s.expiry.IsZero() && !now.Before(s.expiry); {
	case over && s.old:
		grant.end(errReplaced)
	case over:
		grant.end(errExpired)
	case grant.ended.Load():
		s.grant.Store(grantOf(s.token))
	}
}

// Uses returns the uses of secrets on this node that the cluster's state does not have yet.
func (k *Keyring) Uses() (uses []*peerpb.SecretUse) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for hash, s := range k.all() {
		if s.lastUse.After(s.storedUse) {
			uses = append(uses, &peerpb.SecretUse{Sha256: hash[:], Time: timestamppb.New(s.lastUse)})
		}
	}
	return uses
}

// Expiries returns when each token that works will expire, by name, and the number of those that have expired.
func (k *Keyring) Expiries() (coming map[string]time.Time, expired int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	coming = map[string]time.Time{}
	for _, s := range k.all() {
		switch {
		case s.old || s.expiry.IsZero():
		case s.grant.Load().ended.Load():
			expired++
		default:
			coming[s.token.GetName()] = s.expiry
		}
	}
	return coming, expired
}

// find returns the grant of a secret, or the error to send to the caller. It looks the secret up
// by its hash, so the time that it takes reveals nothing about any secret.
func (k *Keyring) find(text string) (*Grant, error) {
	secrets := k.all()
	if secrets == nil {
		return nil, errNoTokensYet
	}
	s := secrets[sha256.Sum256([]byte(text))]
	if s == nil {
		return nil, errUnknownToken
	}
	grant := s.grant.Load()
	if grant.ended.Load() {
		return nil, grant.why
	}
	grant.noteUse()
	return grant, nil
}

// nameOf returns the name of the token that a secret belongs to. That does not count as a use.
func (k *Keyring) nameOf(text string) (name string, known bool) {
	if s := k.all()[sha256.Sum256([]byte(text))]; s != nil {
		return s.grant.Load().name, true
	}
	return "", false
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
