package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/chaos/internal/run"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

// kill -9 leaves the page cache intact, so these tests run the same traffic and
// checkers on disks that lose what was not synced.

// endure runs faults one after another, as fast as the cluster lets them fire.
func endure(t *testing.T, machines run.Machines, faults []plan.Fault) *Result {
	t.Helper()
	const calm = slowdown * 3 * time.Second // so that there is enough to lose
	for i := range faults {
		faults[i].At, faults[i].For, faults[i].Seed = calm, 100*time.Millisecond, uint64(i)
	}
	network := must(proxy.Listen())
	defer network.Close()
	record, err := run.Run(t.Context(), run.Config{
		Seed: 1, Plan: plan.Plan{faults}, Duration: calm, Grace: 3 * time.Minute, Slowdown: slowdown,
		Machines: machines, Network: network, Progress: func(line string) { t.Log(line) },
	})
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := record.Save(dir); err != nil {
		t.Fatal(err)
	}
	return must(Check(dir))
}

// sideBySide shares the faults among clusters, which spend most of their time waiting.
func sideBySide(t *testing.T, clusters int, faults []plan.Fault) {
	var running sync.WaitGroup
	for share := range slices.Chunk(faults, (len(faults)+clusters-1)/clusters) {
		running.Go(func() {
			name := strings.ReplaceAll(fmt.Sprint("from ", share[0].Name, " ", share[0].Point), "/", " ")
			t.Run(name, func(t *testing.T) { wantPass(t, endure(t, simulate(t, 4), share)) })
		})
	}
	running.Wait()
}

func TestPowerCutsAndFailingDisks(t *testing.T) {
	if slowdown == 1 {
		t.Parallel()
	}
	wantPass(t, endure(t, simulate(t, 4), []plan.Fault{
		{Name: plan.KillAll}, {Name: plan.DiskError}, {Name: plan.DiskError}, {Name: plan.KillMajority},
		{Name: plan.Wipe}, {Name: plan.Join}, {Name: plan.Drain}, {Name: plan.KillAll},
	}))
}

// A cut that loses all that was not synced is the surest way to find a missing sync, so the
// tests above keep to that. These cuts leave some blocks of it, with holes between them.
func TestTornWrites(t *testing.T) {
	if slowdown == 1 {
		t.Parallel()
	}
	faults := []plan.Fault{{Name: plan.KillAll}, {Name: plan.DiskError}, {Name: plan.DiskError}}
	for _, point := range []string{"append/after", "apply/after", "truncate/after", "snapshot/after-install", "split/after-commit", "split/piece-started"} {
		faults = append(faults, plan.Fault{Name: plan.CrashPoint, Point: point})
	}
	faults = append(faults, plan.Fault{Name: plan.KillMajority}, plan.Fault{Name: plan.KillAll})
	seed := rand.Uint64()
	t.Logf("writes are torn with the seed %d", seed)
	wantPass(t, endure(t, simulate(t, 4, testcluster.TornWrites(seed)), faults))
}

// forgetful disks skip their syncs for a while before each power cut.
type forgetful struct{ *simulated }

func (f forgetful) Kill(machines ...int) {
	f.skipSyncs.Store(true)
	defer f.skipSyncs.Store(false)
	time.Sleep(slowdown * time.Second)
	f.simulated.Kill(machines...)
}

func TestSkippedSyncIsCaught(t *testing.T) {
	if slowdown == 1 {
		t.Parallel()
	}
	result := endure(t, forgetful{simulate(t, 3)}, []plan.Fault{{Name: plan.KillAll}})
	for _, check := range result.Checks {
		if check.Name == "scans" && check.Verdict == Fail && check.Findings[0].Picture != "" {
			return
		}
	}
	t.Fatalf("no scan was found to miss a key:\n%s", describe(result))
}
