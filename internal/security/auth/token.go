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

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// secretPrefix lets people and secret scanners recognise a leaked token.
	secretPrefix = "heatsink_"
	maxTenants   = 256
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
	err := CheckName(tidy.Name)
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
