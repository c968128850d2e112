package controller_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// builds runs a cluster whose nodes speak only the first protocol until they are upgraded.
type builds struct {
	*testcluster.Cluster
	upgraded sync.Map
}

func startOldCluster(t *testing.T) *builds {
	t.Parallel()
	b := new(builds)
	b.Cluster = testcluster.Start(t, 3, testcluster.Configure(func(i int, config *node.Config) {
		if _, upgraded := b.upgraded.Load(i); !upgraded {
			config.Seams.Build = version.Build{Version: "old", Oldest: version.First, Newest: version.First}
		}
	}))
	return b
}

func (b *builds) upgrade(nodes ...int) {
	for _, i := range nodes {
		b.Stop(i)
		b.upgraded.Store(i, true)
		b.Restart(i)
		b.WaitHealthy()
	}
}

func (b *builds) awaitWaitingFor(obstacle string) {
	b.Eventually("the upgrade waits for: "+obstacle, func() bool {
		status := b.Status()
		return status.GetActiveVersion() == 1 && status.GetUpgradeWaitsFor() == obstacle
	})
}

func (b *builds) awaitNewest() {
	b.Eventually("the newest version is active", func() bool {
		status := b.Status()
		return status.GetActiveVersion() == uint32(version.This.Newest) && status.GetUpgradeWaitsFor() == ""
	})
}

func TestTheActiveVersionRisesOnceEveryMemberSpeaksANewerOne(t *testing.T) {
	b := startOldCluster(t)
	b.upgrade(0, 1)
	b.awaitWaitingFor("upgrade node 3")
	b.Stop(2)
	b.awaitWaitingFor("start or remove node 3")
	b.upgrade(2)
	b.awaitNewest()
	b.AwaitEvent("upgrade", "is now 2")

	old := b.Add()
	b.Eventually("an old build is refused", func() bool { return b.Node(old).Err() != nil })
	if err := b.Node(old).Err(); !strings.Contains(err.Error(), "protocol") {
		t.Errorf("it stopped with %v", err)
	}
}

func TestAHeldUpgradeLetsANodeGoBack(t *testing.T) {
	b := startOldCluster(t)
	b.Set("upgrade.hold", "on")
	b.upgrade(0, 1, 2)
	b.awaitWaitingFor("set upgrade.hold to off")

	b.Stop(1)
	b.upgraded.Delete(1)
	b.Restart(1)
	b.awaitWaitingFor("upgrade node 2; set upgrade.hold to off")
	b.upgrade(1)
	b.Set("upgrade.hold", "off")
	b.awaitNewest()
	b.Verify()
}

func TestANewClusterBeginsAtTheNewestVersion(t *testing.T) {
	t.Parallel()
	if got := testcluster.Start(t, 1).Status().GetActiveVersion(); got != uint32(version.This.Newest) {
		t.Errorf("the active version is %d", got)
	}
}
