package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestWhatAGrantAllows(t *testing.T) {
	checkout := grantOf(&pb.Token{Read: []string{"catalog", "default"}, Write: []string{"shop"}})
	admin, monitor := grantOf(&pb.Token{Admin: true}), grantOf(&pb.Token{Monitor: true})
	for i, test := range []struct {
		grant       *Grant
		tenant      string
		read, write bool
	}{
		{checkout, "shop", true, true},
		{checkout, "catalog", true, false},
		{checkout, "", true, false},
		{checkout, "shop2", false, false},
		{checkout, "Shop", false, false},
		{monitor, "shop", false, false},
		{anonymous, "shop", false, false},
		{admin, "shop", true, true},
		{admin, "_system", false, false},
		{nil, "shop", true, true},
	} {
		if read, write := test.grant.Allows(test.tenant, false), test.grant.Allows(test.tenant, true); read != test.read || write != test.write {
			t.Errorf("row %d: on %q, read is %v and write is %v", i, test.tenant, read, write)
		}
	}
}

func TestRevokingEndsOneGrantForGood(t *testing.T) {
	var keyring Keyring
	if _, err := keyring.find("any"); !errors.Is(err, errNoTokensYet) {
		t.Errorf("before the first state: %v", err)
	}
	issue := func(name string) (string, *peerpb.StoredToken) {
		secret, hash := NewSecret()
		return secret, &peerpb.StoredToken{Token: &pb.Token{Name: name, Admin: true}, SecretSha256: hash}
	}
	lostSecret, lost := issue("ops")
	keptSecret, kept := issue("backup")
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{lost, kept}}, time.Now())
	lostGrant, _ := keyring.find(lostSecret)
	keptGrant, _ := keyring.find(keptSecret)

	_, namesake := issue("ops")
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{namesake, kept}}, time.Now())
	if _, err := keyring.find(lostSecret); !errors.Is(err, errUnknownToken) || lostGrant.Allows("shop", false) || lostGrant.lasts.Err() == nil {
		t.Errorf("the revoked token still counts (error: %v)", err)
	}
	if !keptGrant.Allows("shop", true) || keptGrant.lasts.Err() != nil {
		t.Error("the other token has ended too")
	}
	keyring.Set(nil, time.Now())
	if keptGrant.Allows("shop", false) {
		t.Error("a grant from before the last change has outlived its token")
	}
}

func TestTidy(t *testing.T) {
	tidy, err := Tidy(&pb.Token{Name: "checkout", Read: []string{"shop", "b", "a", "b"}, Write: []string{"shop"}})
	if err != nil || !slices.Equal(tidy.Read, []string{"a", "b"}) || !slices.Equal(tidy.Write, []string{"shop"}) {
		t.Errorf("got %v, %v", tidy, err)
	}
	var many []string
	for i := range maxTenants + 1 {
		many = append(many, fmt.Sprint(i))
	}
	secret, _ := NewSecret()
	for want, token := range map[string]*pb.Token{
		"would allow nothing": nil,
		"cannot be combined":  {Name: "a", Admin: true, Read: []string{"shop"}},
		"reserved":            {Name: "a", Read: []string{"_system"}},
		"may hold only":       {Name: "a", Write: []string{"*"}},
		"0 bytes":             {Name: "a", Write: []string{""}},
		"the limit is 256":    {Name: "a", Read: many},
		"valid for -1h":       {Name: "a", Admin: true, Lifetime: durationpb.New(-time.Hour)},
		"1 to 63":             {Name: "cert:admin", Admin: true},
		"as secrets do":       {Name: secret, Admin: true},
	} {
		if _, err := Tidy(token); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestANodeEndsSecretsOnTimeByItself(t *testing.T) {
	start := time.Unix(1e9, 0)
	at := func(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(start.Add(d)) }
	current, currentHash := NewSecret()
	old, oldHash := NewSecret()
	stored := &peerpb.StoredToken{
		Token: &pb.Token{Name: "app", Admin: true, ExpireTime: at(time.Hour)}, SecretSha256: currentHash,
		OldSecrets: []*peerpb.OldSecret{{Sha256: oldHash, ExpireTime: at(time.Minute)}},
	}
	var keyring Keyring
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{stored}}, start)
	currentGrant, _ := keyring.find(current)
	oldGrant, _ := keyring.find(old)
	for _, step := range []struct {
		at                 time.Duration
		currentErr, oldErr error
	}{{time.Minute - 1, nil, nil}, {time.Minute, nil, errReplaced}, {time.Hour, errExpired, errReplaced}} {
		keyring.review(start.Add(step.at))
		_, currentErr := keyring.find(current)
		_, oldErr := keyring.find(old)
		if !errors.Is(currentErr, step.currentErr) || !errors.Is(oldErr, step.oldErr) {
			t.Errorf("after %s the secrets give %v and %v", step.at, currentErr, oldErr)
		}
		for grant, err := range map[*Grant]error{currentGrant: step.currentErr, oldGrant: step.oldErr} {
			if grant.Allows("shop", true) != (err == nil) || (grant.lasts.Err() == nil) != (err == nil) {
				t.Errorf("after %s a stream's grant does not agree with %v", step.at, err)
			}
		}
	}
	if coming, expired := keyring.Expiries(); len(coming) != 0 || expired != 1 {
		t.Errorf("%v will expire, and %d have", coming, expired)
	}

	// The clock had been reset before the state with the shifted expiry arrived.
	stored.Token.ExpireTime = at(2 * time.Hour)
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{stored}}, start.Add(time.Hour))
	if _, err := keyring.find(current); err != nil {
		t.Errorf("after a reset of the clock: %v", err)
	}
	var restarted Keyring
	restarted.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{stored}}, start.Add(2*time.Hour))
	if _, err := restarted.find(current); !errors.Is(err, errExpired) {
		t.Errorf("a node that starts after the expiry gives %v", err)
	}
}

func TestANodeReportsAUseUntilTheStateHasIt(t *testing.T) {
	secret, hash := NewSecret()
	stored, now := &peerpb.StoredToken{Token: &pb.Token{Name: "app", Admin: true}, SecretSha256: hash}, time.Unix(1e9, 0)
	access := &peerpb.Access{Tokens: []*peerpb.StoredToken{stored}}
	var keyring Keyring
	want := func(when string, uses ...time.Time) {
		t.Helper()
		now = now.Add(time.Second)
		keyring.review(now)
		if got := keyring.Uses(); !slices.EqualFunc(got, uses, func(u *peerpb.SecretUse, at time.Time) bool { return u.GetTime().AsTime().Equal(at) }) {
			t.Errorf("%s, the uses are %v; want %v", when, got, uses)
		}
	}
	keyring.Set(access, now)
	want("before any call")
	grant, _ := keyring.find(secret)
	first := now.Add(time.Second)
	want("after a call", first)
	want("while the state lacks it", first)
	stored.Token.LastUseTime = timestamppb.New(first)
	keyring.Set(access, now)
	want("once the state has it")
	grant.Allows("shop", false)
	want("after an operation on an open stream", now.Add(time.Second))
	now = now.Add(-time.Hour)
	want("after the clock has been set back")
}
