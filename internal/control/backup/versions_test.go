package backup

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var newYear = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func headerOf(highest uint64, taken time.Time) *pb.BackupHeader {
	return &pb.BackupHeader{HighestVersion: highest, Time: timestamppb.New(taken)}
}

func mustFloor(t *testing.T, header *pb.BackupHeader, now time.Time, random func(uint64) uint64) uint64 {
	t.Helper()
	floor, err := versionFloor(header, now, random)
	if err != nil || floor <= header.HighestVersion || floor > operation.MaxVersionFloor(now) {
		t.Fatalf("at %s, {%v} gives the floor %d and %v", now, header, floor, err)
	}
	return floor
}

func TestEachRestoreOfABackupStartsAboveTheSourceAndTheLastRestore(t *testing.T) {
	now, ceiling := micros(newYear), operation.MaxVersionFloor(newYear)
	for _, highest := range []uint64{0, 1, 7*versionGap + 5, now - versionGap/2, now, now + 3*versionGap + 1, ceiling} {
		header, last := headerOf(highest, newYear), uint64(0)
		for age := time.Second; age < maxBackupAge; age *= 2 {
			floor := mustFloor(t, header, newYear.Add(age), nil)
			if highest < ceiling && floor < highest+versionGap {
				t.Errorf("after version %d, the floor is %d", highest, floor)
			}
			if writes := uint64(age.Microseconds() / 2); floor < last+writes || floor > 1<<53 {
				t.Errorf("after version %d and %s, the floor goes from %d to %d", highest, age, last, floor)
			}
			last = floor
		}
	}
}

func TestAChainOfRestoresNeverRunsOutOfVersions(t *testing.T) {
	highest, now := uint64(0), newYear
	for range 10_000 {
		const writes = 1_000_000
		header := headerOf(highest, now)
		now = now.Add(time.Minute)
		floor := mustFloor(t, header, now, nil)
		if floor < highest+writes {
			t.Fatalf("after version %d, the floor is %d", highest, floor)
		}
		highest = floor + writes
	}
}

func TestRestoresByAWrongClockStayApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)).Uint64N
	header := headerOf(micros(newYear)+versionGap, newYear)
	for _, now := range []time.Time{newYear.AddDate(-5, 0, 0), newYear.Add(-time.Hour), newYear.AddDate(200, 0, 0)} {
		first, second := mustFloor(t, header, now, random), mustFloor(t, header, now, random)
		low, high := min(first, second), max(first, second)
		if low < header.HighestVersion+versionGap || high-low < 1e9 || high > operation.MaxVersionFloor(newYear) {
			t.Errorf("two restores at %s count from %d and %d", now, first, second)
		}
	}
}

func TestARestoreWithNoRoomForVersionsIsRefused(t *testing.T) {
	for highest, now := range map[uint64]time.Time{1: time.Unix(30, 0), micros(newYear): newYear.AddDate(-40, 0, 0), math.MaxUint64: newYear} {
		if floor, err := versionFloor(headerOf(highest, newYear), now, rand.Uint64N); err == nil || !strings.Contains(err.Error(), "clocks") {
			t.Errorf("after version %d and at %s, got the floor %d and %v", highest, now, floor, err)
		}
	}
}
