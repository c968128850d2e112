package backup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A restored cluster must not hand out the versions of its source, or of another restore of the same
// backup. Otherwise an if_version from there could match a different value here. Those clusters cannot
// be asked, so the clock keeps them apart: versions start at the time in microseconds, and no
// partition takes a write every microsecond. Where that would be too close to the source's versions,
// multiples of versionGap are added. Their number depends on the backup alone, so a later restore of
// the same backup always starts higher.

const (
	// versionGap is more writes than a partition is likely to take after a backup.
	versionGap = 1_000_000_000_000
	// A clock is taken to be wrong if the backup seems to be from the future, or older than this.
	maxClockSkew = time.Minute
	maxBackupAge = 20 * 365 * 24 * time.Hour
	// randomVersions is the number of floors to choose from when the clock is wrong.
	randomVersions = 100 * versionGap

	// raiseTimeout outlasts an election or a merge.
	raiseTimeout  = 15 * time.Second
	raiseInterval = 50 * time.Millisecond
)

// versionFloor returns the version above which the restored cluster's versions begin. The random
// function returns a number below its argument.
func versionFloor(header *pb.BackupHeader, now time.Time, random func(uint64) uint64) (uint64, error) {
	highest, taken, ceiling := header.GetHighestVersion(), header.GetTime().AsTime(), operation.MaxVersionFloor(now)
	if highest < ceiling { // so nothing below overflows
		var floor uint64
		since := min(micros(taken), micros(now))
		if age := now.Sub(taken); -maxClockSkew <= age && age <= maxBackupAge {
			floor = clockFloor(highest, since, micros(now), ceiling)
		} else {
			floor = randomFloor(highest, since, random)
		}
		if floor <= ceiling {
			return floor, nil
		}
	}
	return 0, fmt.Errorf("the backup was taken at %s and has versions up to %d, which leaves no room for new ones at this cluster's time of %s; correct the nodes' clocks",
		taken.Format(time.RFC3339), highest, now.UTC().Format(time.RFC3339))
}

func micros(t time.Time) uint64 { return uint64(max(t.UnixMicro(), 0)) }

// clockFloor derives the floor from the clock, with times in microseconds. A client can push a
// cluster's versions close to the ceiling. There clockFloor uses only half of the room that is left,
// so that the next restore has some too.
func clockFloor(highest, taken, now, ceiling uint64) uint64 {
	lead := highest + versionGap - min(highest+versionGap, taken)
	gaps := (lead + versionGap - 1) / versionGap
	return min(now+gaps*versionGap, (highest+now-taken+ceiling+1)/2)
}

// randomFloor picks the floor at random, because a wrong clock may show the same time to two restores.
func randomFloor(highest, taken uint64, random func(uint64) uint64) uint64 {
	return max(highest+versionGap, taken) + random(randomVersions)
}

// raiseVersions brings every partition's version up to the floor. The restored keys have done so only
// in the partitions that got some, and a key that is not in the backup may have had a version too.
func (r *restore) raiseVersions(ctx context.Context, floor uint64) error {
	for at := firstKeyFrom(keyspace.UserRange.Start); at < keyspace.UserRange.End; {
		next, err := r.raiseOwner(ctx, at, floor)
		if err != nil {
			// Another tenant's partition may be down, which is no reason to fail.
			owner := r.Router.Directory().Find(keyspace.Position{Address: at})
			if owner == nil || ctx.Err() != nil {
				return fmt.Errorf("raise the versions at %s: %w", at, err)
			}
			r.notes = append(r.notes, fmt.Sprintf("partition %d did not answer, so new keys in it may repeat versions of the old cluster", owner.ID))
			next = owner.Range.End
		}
		at = firstKeyFrom(next)
	}
	return nil
}

// firstKeyFrom returns the lowest address at or after a bound that is a whole key, and not a stripe.
func firstKeyFrom(bound keyspace.Address) keyspace.Address {
	if bound.Lane().IsStripe() {
		bound = keyspace.TenantRange(bound.Tenant()).End
	}
	for !bound.Whole() {
		bound = bound.Next()
	}
	return bound
}

// raiseOwner raises the version of the partition that owns an address, and returns the end of the
// addresses that it has dealt with. It checks the result on the replica itself, since the directory
// may be out of date.
func (r *restore) raiseOwner(ctx context.Context, at keyspace.Address, floor uint64) (keyspace.Address, error) {
	ctx, cancel := context.WithTimeout(ctx, raiseTimeout)
	defer cancel()
	for {
		owner, err := r.Router.Locate(ctx, at)
		if err != nil {
			return "", err
		}
		if span := owner.Spans.Find(keyspace.Position{Address: at}); span != nil { // its keys are in other lanes
			return span.End, nil
		}
		state := r.inspect(ctx, owner)
		if owned := keyspace.DescriptorFrom(state.GetPartition()).Range; owned.Contains(at) {
			if state.GetVersion() >= floor {
				return owned.End, nil
			}
			if saltAt(state, at) != nil { // a delete would unsalt it, even one that fails
				return at.Next(), nil
			}
			if r.sendFloor(ctx, at, floor); r.inspect(ctx, owner).GetVersion() >= floor {
				continue
			}
		}
		if r.Router.Refresh(); !syncx.Sleep(ctx, raiseInterval) {
			return "", errors.New("its partition does not answer")
		}
	}
}

// sendFloor sends a delete that is conditional on a version that no key has, so its only effect is to
// carry the floor.
func (r *restore) sendFloor(ctx context.Context, at keyspace.Address, floor uint64) {
	tenant, lane, key := at.Decode()
	r.Router.DoAt(ctx, &peerpb.Op{
		Kind: pb.Kind_KIND_DELETE, Tenant: string(tenant), Lane: uint32(lane), Key: key,
		IfVersion: new(uint64(math.MaxUint64)), VersionFloor: floor, Counted: true,
	})
}

// inspect returns the state of a partition's leader, or nil if the leader does not answer.
func (r *restore) inspect(ctx context.Context, owner keyspace.Route) *peerpb.ReplicaState {
	return r.Host.InspectOn(ctx, owner.Leader, &peerpb.InspectRequest{Partition: uint64(owner.ID)}).GetState()
}
