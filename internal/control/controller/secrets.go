package controller

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// This file has the life of a token's secrets: their rotation, their use and their end. Each node ends
// a secret on time by itself, so the controller only tidies up afterwards.

const (
	// maxOldSecrets bounds the secrets of one token that are in their overlap.
	maxOldSecrets = 4
	// The times of use are stored once one of them is maxUseLag ahead of the state, and at most once in
	// useInterval, since every node is then sent the whole state. Until then the nodes repeat them.
	maxUseLag   = time.Minute
	useInterval = 10 * time.Second
)

func expiryOf(token *pb.Token, now time.Time) *timestamppb.Timestamp {
	if token.GetLifetime() == nil {
		return nil
	}
	return timestamppb.New(now.Add(token.GetLifetime().AsDuration()))
}

func hasPassed(t *timestamppb.Timestamp, now time.Time) bool {
	return t != nil && !now.Before(t.AsTime())
}

// later returns the later of two times, of which either may be unset.
func later(a, b *timestamppb.Timestamp) *timestamppb.Timestamp {
	if a == nil || b != nil && b.AsTime().After(a.AsTime()) {
		return b
	}
	return a
}

// rotate gives a token a new secret. No earlier secret outlasts the overlap, its own expiry or that of the
// new one. Those from before the last rotation stay too, so that an operator who has lost a new secret can just
// rotate again.
func rotate(stored *peerpb.StoredToken, hash []byte, now time.Time, overlap time.Duration, lifetime *durationpb.Duration) error {
	token := stored.GetToken()
	secrets := append(slices.Clone(stored.OldSecrets), &peerpb.OldSecret{Sha256: stored.SecretSha256, ExpireTime: token.ExpireTime, LastUseTime: token.LastUseTime})
	if slices.ContainsFunc(secrets, func(s *peerpb.OldSecret) bool { return bytes.Equal(s.GetSha256(), hash) }) {
		return errUnchanged
	}
	secrets = slices.DeleteFunc(secrets, func(s *peerpb.OldSecret) bool {
		return overlap == 0 || token.GetExpired() || hasPassed(s.GetExpireTime(), now)
	})
	if len(secrets) > maxOldSecrets {
		return refusal("token %s has %d old secrets that still work, which is the limit; wait until one ends, or end them all with an overlap of 0", token.GetName(), maxOldSecrets)
	}
	if lifetime.AsDuration() > 0 {
		token.Lifetime = lifetime
	} else if lifetime != nil {
		token.Lifetime = nil
	}
	if token.Lifetime != nil {
		overlap = min(overlap, token.Lifetime.AsDuration())
	}
	for _, s := range secrets {
		if end := now.Add(overlap); !hasPassed(s.GetExpireTime(), end) {
			s.ExpireTime = timestamppb.New(end)
		}
	}
	stored.SecretSha256, stored.OldSecrets = hash, secrets
	token.RotateTime, token.ExpireTime, token.Expired, token.LastUseTime = timestamppb.New(now), expiryOf(token, now), false, nil
	return nil
}

// describeToken returns a token as the API shows it.
func describeToken(stored *peerpb.StoredToken) *pb.Token {
	token := proto.CloneOf(stored.GetToken())
	for _, old := range stored.GetOldSecrets() {
		token.OverlapEndTime, token.OldSecretUseTime = later(token.OverlapEndTime, old.GetExpireTime()), later(token.OldSecretUseTime, old.GetLastUseTime())
	}
	return token
}

// endSecrets drops the old secrets whose overlap is over, marks the tokens that have expired, and returns an event for each.
func endSecrets(access *peerpb.Access, now time.Time) (events []metastore.Event) {
	for _, stored := range access.GetTokens() {
		token, had := stored.GetToken(), len(stored.OldSecrets)
		stored.OldSecrets = slices.DeleteFunc(stored.OldSecrets, func(s *peerpb.OldSecret) bool { return hasPassed(s.GetExpireTime(), now) })
		if len(stored.OldSecrets) < had {
			events = append(events, about("token", "token "+token.GetName(), "The overlap after a rotation is over, so the old secret no longer works."))
		}
		if !token.GetExpired() && hasPassed(token.GetExpireTime(), now) {
			token.Expired = true
			events = append(events, about("token", "token "+token.GetName(), "It has expired."))
		}
	}
	return events
}

// secretUses holds the time of each secret's last use, by its hash.
type secretUses map[string]*timestamppb.Timestamp

// takeUses brings the times of use up to date, and reports whether any was more than maxUseLag behind.
func takeUses(access *peerpb.Access, uses secretUses) (lagged bool) {
	take := func(hash []byte, stored *timestamppb.Timestamp) *timestamppb.Timestamp {
		use := uses[string(hash)]
		lagged = lagged || use != nil && use.AsTime().Sub(stored.AsTime()) > maxUseLag
		return later(stored, use)
	}
	for _, stored := range access.GetTokens() {
		stored.Token.LastUseTime = take(stored.GetSecretSha256(), stored.Token.LastUseTime)
		for _, old := range stored.GetOldSecrets() {
			old.LastUseTime = take(old.GetSha256(), old.LastUseTime)
		}
	}
	return lagged
}

// shiftTokens moves the ends of secrets along with the clock. So a reset of the clock neither ends a
// token early, nor brings one back.
func shiftTokens(access *peerpb.Access, step time.Duration) {
	shift := func(times ...*timestamppb.Timestamp) {
		for _, t := range times {
			if t != nil {
				moved := timestamppb.New(t.AsTime().Add(step))
				t.Seconds, t.Nanos = moved.Seconds, moved.Nanos
			}
		}
	}
	for _, stored := range access.GetTokens() {
		shift(stored.GetToken().GetExpireTime(), stored.GetToken().GetLastUseTime())
		for _, old := range stored.GetOldSecrets() {
			shift(old.GetExpireTime(), old.GetLastUseTime())
		}
	}
}

// reportedUses returns the uses in the nodes' last reports. It leaves out those that lie far ahead,
// which a node noted before the clock was set back.
func (t *Tokens) reportedUses() secretUses {
	uses, horizon := secretUses{}, t.term.now().Add(maxUseLag)
	t.view.mu.Lock()
	defer t.view.mu.Unlock()
	for _, last := range t.view.nodes.reports {
		for _, use := range last.GetAccess().GetUses() {
			if hash := string(use.GetSha256()); hasPassed(use.GetTime(), horizon) {
				uses[hash] = later(uses[hash], use.GetTime())
			}
		}
	}
	return uses
}

// reconcile stores the ends of secrets and the times of their use.
func (t *Tokens) reconcile() error {
	if state := t.view.currentState(); len(state.GetAccess().GetTokens()) == 0 || metastore.ActiveVersion(state) < version.TokenLifetimes {
		return nil
	}
	return t.store.amend(func(state *peerpb.ClusterState) ([]metastore.Event, error) {
		due := takeUses(state.GetAccess(), t.reportedUses()) && time.Since(t.usesStored) >= useInterval
		events := endSecrets(state.GetAccess(), t.term.now())
		if !due && len(events) == 0 {
			return nil, errUnchanged
		}
		t.usesStored = time.Now()
		return events, nil
	})
}
