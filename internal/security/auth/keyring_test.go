package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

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
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{lost, kept}})
	lostGrant, _ := keyring.find(lostSecret)
	keptGrant, _ := keyring.find(keptSecret)

	_, namesake := issue("ops")
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{namesake, kept}})
	if _, err := keyring.find(lostSecret); !errors.Is(err, errUnknownToken) || lostGrant.Allows("shop", false) || lostGrant.lasts.Err() == nil {
		t.Errorf("the revoked token still counts (error: %v)", err)
	}
	if !keptGrant.Allows("shop", true) || keptGrant.lasts.Err() != nil {
		t.Error("the other token has ended too")
	}
	keyring.Set(nil)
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
		"1 to 63":             {Name: "cert:admin", Admin: true},
		"as secrets do":       {Name: secret, Admin: true},
	} {
		if _, err := Tidy(token); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
