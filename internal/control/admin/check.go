package admin

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/version"
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// checkID refuses an id that was left out.
func checkID(field string, id uint64) error {
	if id == 0 {
		return invalid("%s is 0; ids count from 1", field)
	}
	return nil
}

// tenantOf refuses an empty name, because these calls do too much to assume the default tenant.
func tenantOf(name string) (keyspace.Tenant, error) {
	if name == "" {
		return "", invalid("tenant is empty; name one")
	}
	if err := operation.CheckTenant(name); err != nil {
		return "", invalid("%v", err)
	}
	return keyspace.Tenant(name), nil
}

func addressOf(tenant string, key []byte, leastKeyBytes int) (keyspace.Address, error) {
	tenant = cmp.Or(tenant, string(keyspace.DefaultTenant))
	if err := operation.CheckTenant(tenant); err != nil {
		return "", invalid("%v", err)
	}
	if len(key) < leastKeyBytes || len(key) > operation.MaxKeyBytes {
		return "", invalid("key is %d bytes; it must be %d to %d", len(key), leastKeyBytes, operation.MaxKeyBytes)
	}
	return keyspace.Encode(keyspace.Tenant(tenant), 0, key), nil
}

// requireKnown refuses a numbered tenant while some node may be of a release that does not know such names.
// Every call that stores a tenant's name asks it first.
func requireKnown(ctx context.Context, s *Server, tenant keyspace.Tenant) error {
	if _, database := tenant.Owner(); database == 0 {
		return nil
	}
	return requireVersion(ctx, s, version.Redis, "a numbered tenant")
}

func checkDuration(field string, given *durationpb.Duration, most time.Duration) error {
	if d := given.AsDuration(); !given.IsValid() || d <= 0 || d > most {
		return invalid("%s is %s; it must be above zero and at most %s", field, settings.FormatDuration(d), settings.FormatDuration(most))
	}
	return nil
}

// checkWithin refuses a duration that is out of bounds. An unset duration passes.
func checkWithin(field string, d *durationpb.Duration, least, most time.Duration) error {
	if d != nil && (d.CheckValid() != nil || d.AsDuration() < least || d.AsDuration() > most) {
		return invalid("%s is %s; it must be %s to %s", field, d.AsDuration(), settings.FormatDuration(least), settings.FormatDuration(most))
	}
	return nil
}

// checkCount refuses a number of stripes or lanes that is too small to spread anything, or too large.
func checkCount(field string, count, most uint32) error {
	if count == 1 || count > most {
		return invalid("%s is %d; it must be 2 to %d, or 0 to let the cluster choose", field, count, most)
	}
	return nil
}
