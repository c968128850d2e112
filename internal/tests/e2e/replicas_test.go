//go:build system

package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

type replicatedStatus struct {
	Controller uint64
	Nodes      []listedNode
}

// awaitVoters waits until verify finds that all partitions, the system's too, agree on so many nodes.
func (c *cluster) awaitVoters(voters int) {
	c.t.Helper()
	lists := regexp.MustCompile(`on nodes \[(.*?)\] agree`)
	eventually(c.t, fmt.Sprintf("every partition has %d voters", voters), func() bool {
		ran := c.kvctl("verify")
		found := lists.FindAllStringSubmatch(ran.stdout, -1)
		return ran.code == 0 && len(found) > 1 && !slices.ContainsFunc(found, func(list []string) bool { return len(strings.Fields(list[1])) != voters })
	})
}

// keepTransferring adds transactions across partitions to a load, each of which a watch must then show.
func (l *checkedLoad) keepTransferring(bank client.Tenant) {
	watching, stop := context.WithCancel(l.t.Context())
	next, release := iter.Pull2(bank.WatchKey(watching, "to"))
	l.t.Cleanup(func() { stop(); l.stop(); release() })
	l.keep("watched transfers", 20*time.Millisecond, 1, func(ctx context.Context, done int64) error {
		defer context.AfterFunc(ctx, stop)()
		results, err := bank.Txn().Increment("from", -1).Increment("to", 1).Commit(ctx)
		if err == nil && (results[0].Number != -done-1 || results[1].Number != done+1) {
			return fmt.Errorf("transfer %d left %d and %d", done+1, results[0].Number, results[1].Number)
		}
		for err == nil {
			var changes client.Changes
			var open bool
			if changes, err, open = next(); !open {
				return errors.New("the watch has ended")
			}
			if n := len(changes.Events); n > 0 && string(changes.Events[n-1].Value) == fmt.Sprint(done+1) {
				break
			}
		}
		return err
	})
}

func TestTwoOfFiveDieAtOnceWithNoFailedCall(t *testing.T) {
	c := startCluster(t, 5)
	c.ok("config", "set", "hot-floor", "50")
	c.ok("partition", "split", "m", "--tenant", "bank")
	load := startShopLoad(c)
	defer load.stop()
	load.keepTransferring(c.dial().Tenant("bank"))
	c.ok("config", "set", "replicas", "5")
	c.awaitVoters(5)
	load.awaitProgress()

	t.Log("the controller and the leader of the hot keys die together")
	status := decode[replicatedStatus](c, "status")
	doomed := []uint64{status.Controller, decode[struct{ Partition struct{ Leader uint64 } }](c, "explain", "sold", "--tenant", "shop").Partition.Leader}
	if doomed[1] == doomed[0] {
		doomed[1] = doomed[0]%5 + 1
	}
	var dead []*process
	for _, listed := range status.Nodes {
		if slices.Contains(doomed, listed.ID) {
			dead = append(dead, c.nodes[slices.Index(c.endpoints(), listed.Address)])
		}
	}
	_ = dead[0].cmd.Process.Kill()
	dead[1].kill()
	dead[0].wait()
	load.awaitProgress()

	t.Log("they return, and the cluster goes back to three replicas")
	dead[0].start()
	dead[1].start()
	c.ok("config", "set", "replicas", "3")
	c.awaitVoters(3)
	load.awaitProgress()
	load.stop()
	load.wantShopTotals(c)

	t.Log("a removed node exits with the code that systemd is told not to restart")
	guide, err := os.ReadFile("../../../docs/guides/deploy.md")
	if err != nil {
		t.Fatal(err)
	}
	c.awaitHealthy()
	removed := dead[0]
	c.ok("node", "remove", fmt.Sprint(c.liveID(removed)))
	first := removed.wait()
	removed.start()
	if again := removed.wait(); again != first || !strings.Contains(string(guide), fmt.Sprintf("\nRestartPreventExitStatus=%d\n", first)) {
		t.Errorf("it exits with %d, and with %d when it is started again", first, again)
	}
	c.wantExit(0, "only 4 of the 5 replicas", "config", "set", "replicas", "5")
	if printed := c.ok("status", "--wait"); !strings.Contains(printed, "only 4 of the 5 replicas") {
		t.Errorf("status says %s", printed)
	}
}
