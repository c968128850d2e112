package auth

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// secretPrefix lets people and secret scanners recognise a leaked token.
	secretPrefix = "heatsink_"
	maxTenants   = 256
	// DefaultOverlap is how long a secret still works after a rotation that names no overlap.
	DefaultOverlap = time.Hour
	// maxLifetime bounds how long a token that expires may last, and a rotation's overlap.
	maxLifetime = 100 * 365 * 24 * time.Hour
)

var tokenName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,63}$`)

// NewSecret returns a secret of 130 random bits, and its hash. A secret that long cannot be
// guessed, so a slow or salted hash would add nothing.
func NewSecret() (secret string, hash []byte) {
	secret = secretPrefix + rand.Text()
	sum := sha256.Sum256([]byte(secret))
	return secret, sum[:]
}

// CheckName returns an error unless a token may have the name. The error does not repeat
// the name, which may be a secret that was given by mistake.
func CheckName(name string) error {
	if !tokenName.MatchString(name) {
		return errors.New("a token's name must be 1 to 63 of A-Z, a-z, 0-9, '.', '_' and '-'")
	}
	if strings.HasPrefix(name, secretPrefix) {
		return fmt.Errorf("a token's name may not begin with %q, as secrets do; `kvctl token list` shows the names", secretPrefix)
	}
	return nil
}

// CheckLifetime returns an error unless a token may have the lifetime. None, or 0, means that it never expires.
func CheckLifetime(lifetime *durationpb.Duration) error {
	if d := lifetime.AsDuration(); d != 0 && (d < time.Second || d > maxLifetime) {
		return fmt.Errorf("a token cannot be valid for %s; that must be from 1s to 100 years, or 0 for no end", d)
	}
	return nil
}

// CheckOverlap returns an error unless a rotation may have the overlap.
func CheckOverlap(overlap *durationpb.Duration) error {
	if d := overlap.AsDuration(); d < 0 || d > maxLifetime {
		return fmt.Errorf("the overlap cannot be %s; it must be from 0 to 100 years", d)
	}
	return nil
}

// Tidy validates a token, and returns it in the form in which it is stored: with each tenant
// listed once, and in order.
func Tidy(token *pb.Token) (*pb.Token, error) {
	tidy := &pb.Token{Name: token.GetName(), Admin: token.GetAdmin(), Monitor: token.GetMonitor(), Write: sortedSet(token.GetWrite())}
	tidy.Read = slices.DeleteFunc(sortedSet(token.GetRead()), func(tenant string) bool {
		_, written := slices.BinarySearch(tidy.Write, tenant)
		return written
	})
	tenants := slices.Concat(tidy.Read, tidy.Write)
	switch {
	case tidy.Admin && (tidy.Monitor || len(tenants) > 0):
		return nil, errors.New("an admin's token allows everything, so it cannot be combined with monitor, read or write")
	case !tidy.Admin && !tidy.Monitor && len(tenants) == 0:
		return nil, errors.New("the token would allow nothing; give admin, monitor, or tenants to read or write")
	case len(tenants) > maxTenants:
		return nil, fmt.Errorf("the token names %d tenants; the limit is %d", len(tenants), maxTenants)
	}
	if token.GetLifetime().AsDuration() != 0 {
		tidy.Lifetime = token.GetLifetime()
	}
	err := cmp.Or(CheckName(tidy.Name), CheckLifetime(tidy.Lifetime))
	for _, tenant := range tenants {
		if owner, database := keyspace.Tenant(tenant).Owner(); database != 0 {
			err = cmp.Or(err, fmt.Errorf("tenant %q is numbered; a token for %q covers it", tenant, owner))
		}
		err = cmp.Or(err, operation.CheckTenant(tenant))
	}
	if err != nil {
		return nil, err
	}
	return tidy, nil
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
