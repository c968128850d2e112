//go:build system

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// upgrade is a cluster that began on the release, with remedies in force and under load.
type upgrade struct {
	// The embedded cluster runs the released kvctl, and current the one under test.
	*cluster
	current *cluster
	load    *checkedLoad
	notes   client.Tenant
	// marks has one for each step so far.
	marks []mark
}

// mark is what was written before one step of the upgrade, to be checked after all later ones.
type mark struct {
	name string
	// counted is what an Increment with the name as its request id returned.
	counted int64
	// lasting is a key with a ttl of an hour.
	lasting client.Item
	// briefEnd is the earliest moment at which a key with a short ttl may be gone.
	briefEnd time.Time
}

func startUpgrade(t *testing.T, from release) *upgrade {
	c := from.startCluster(t, 3)
	c.ok("config", "set", "hot-floor", "20")
	c.ok("config", "set", "remedy.throttle", "off") // a busy machine would add throttles of its own
	c.ok("tenant", "isolate", "vip")
	c.ok("limit", "set", "--tenant", "capped", "--storage", "1KiB")
	c.ok("put", "--tenant", "capped", "big", strings.Repeat("x", 2000))
	c.ok("add", "--tenant", "shop", "likes", "--by=0")
	c.ok("key", "salt", "--tenant", "shop", "likes")
	u := &upgrade{cluster: c, current: c.withNewKvctl(), load: startShopLoad(c), notes: c.dial().Tenant("notes")}
	t.Cleanup(u.load.stop)
	u.check()
	return u
}

// replace restarts a node with another kvd, as the documentation says to, and checks the cluster.
func (u *upgrade) replace(node *process, kvd string) {
	u.t.Helper()
	u.takeDown(node)
	u.bringUp(node, kvd)
}

func (u *upgrade) takeDown(node *process) {
	u.t.Helper()
	u.leaveMark()
	node.stop()
	u.load.awaitProgress()
}

func (u *upgrade) bringUp(node *process, kvd string) {
	u.t.Helper()
	node.program = []string{kvd}
	node.start()
	u.ok("status", "--wait")
	u.awaitHealthy()
	u.check()
}

// check requires all that must hold at every step.
func (u *upgrade) check() {
	u.t.Helper()
	u.load.awaitProgress()
	u.awaitRemedies()
	u.wantMarks()
	u.ok("verify")
	u.current.ok("verify")
}

func (u *upgrade) awaitRemedies() {
	u.t.Helper()
	for key, remedy := range map[string]string{"viral": "spread-reads", "sold": "funnel-writes", "likes": "salt"} {
		eventually(u.t, fmt.Sprintf("%s has the remedy %s", key, remedy), func() bool {
			return decode[struct{ Remedy string }](u.cluster, "explain", "--tenant", "shop", key).Remedy == remedy
		})
	}
	eventually(u.t, "the orders are bucketed", func() bool { return strings.Contains(u.bucketedRanges(), "orders/") })
	eventually(u.t, "vip is isolated", func() bool {
		return slices.Contains(decode[[]heldTenant](u.cluster, "tenant", "list"), heldTenant{Tenant: "vip", Layout: "range", Isolated: true})
	})
	eventually(u.t, "the limit refuses a write", func() bool {
		ran := u.kvctl("put", "--tenant", "capped", "more", "x")
		return ran.code == 3 && strings.Contains(ran.stderr, "limit")
	})
}

func (u *upgrade) leaveMark() {
	u.t.Helper()
	const briefTTL, slack = 5 * time.Second, time.Second
	ctx := u.t.Context()
	m := mark{name: fmt.Sprint("step-", len(u.marks)), briefEnd: time.Now().Add(briefTTL - slack)}
	var errs [4]error
	m.counted, errs[0] = u.notes.Increment(ctx, "steps", 1, client.RequestID(m.name))
	_, errs[1] = u.notes.Put(ctx, "brief/"+m.name, nil, client.TTL(briefTTL))
	_, errs[2] = u.notes.Put(ctx, "lasting/"+m.name, nil, client.TTL(time.Hour))
	m.lasting, errs[3] = u.notes.Get(ctx, "lasting/"+m.name)
	u.marks = append(u.marks, m)
	if err := errors.Join(errs[:]...); err != nil || m.counted != int64(len(u.marks)) {
		u.t.Fatalf("%s counted %d: %v", m.name, m.counted, err)
	}
}

func (u *upgrade) wantMarks() {
	u.t.Helper()
	ctx := u.t.Context()
	for _, m := range u.marks {
		if again, err := u.notes.Increment(ctx, "steps", 1, client.RequestID(m.name)); err != nil || again != m.counted {
			u.t.Errorf("a repeat of the request id %s gave %d, %v; want %d", m.name, again, err, m.counted)
		}
		if item, err := u.notes.Get(ctx, "lasting/"+m.name); err != nil || item.Version != m.lasting.Version || !item.ExpireTime.Equal(m.lasting.ExpireTime) {
			u.t.Errorf("the lasting key of %s is %+v, %v; want %+v", m.name, item, err, m.lasting)
		}
		if u.briefKeyIsGone(m) && time.Now().Before(m.briefEnd) {
			u.t.Errorf("the brief key of %s expired early", m.name)
		}
	}
}

func (u *upgrade) briefKeyIsGone(m mark) bool {
	_, err := u.notes.Get(u.t.Context(), "brief/"+m.name)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		u.t.Error(err)
	}
	return err != nil
}

// finish stops the load, and requires that nothing was lost, doubled or kept for too long.
func (u *upgrade) finish() {
	u.t.Helper()
	u.check()
	for _, m := range u.marks {
		eventually(u.t, "the brief key of "+m.name+" expires", func() bool { return u.briefKeyIsGone(m) })
	}
	u.load.stop()
	u.load.wantShopTotals(u.cluster)
	u.current.ok("verify")
}

// wantBackupsWork has each kvctl take a backup, and the one under test read it.
func (u *upgrade) wantBackupsWork() {
	u.t.Helper()
	for _, taker := range []*cluster{u.cluster, u.current} {
		file := filepath.Join(u.t.TempDir(), "backup")
		taker.ok("backup", file)
		u.current.ok("restore", "--check", file)
	}
}

// activeVersion asks one node, which may run either kvd.
func (c *cluster) activeVersion(node *process) int {
	c.t.Helper()
	return decode[struct {
		Active int `json:"active_version"`
	}](c.withNewKvctl(), "status", "--endpoints", node.address).Active
}

func (c *cluster) wantActiveVersion(want int) {
	c.t.Helper()
	for _, node := range c.nodes {
		if got := c.activeVersion(node); got != want {
			c.t.Fatalf("%s says that the active version is %d; want %d", node.address, got, want)
		}
	}
}

func (c *cluster) awaitActiveVersion(want int) {
	c.t.Helper()
	for _, node := range c.nodes {
		eventually(c.t, fmt.Sprint("the active version is ", want), func() bool { return c.activeVersion(node) == want })
	}
	c.wantEvent("upgrade", fmt.Sprint("active version is now ", want))
}

// makeController hands a node the lead of the system partition.
func (u *upgrade) makeController(node *process) {
	u.t.Helper()
	id := u.liveID(node)
	eventually(u.t, node.address+" is the controller", func() bool {
		u.kvctl("partition", "lead", "1", fmt.Sprint(id))
		return decode[struct{ Controller uint64 }](u.cluster, "status").Controller == id
	})
}

// wantNewCallsRefused asks a new node for what needs version 2. If no node is behind, the version is held.
func (u *upgrade) wantNewCallsRefused(through *process, behind ...*process) {
	u.t.Helper()
	u.wantActiveVersion(1)
	because, txnRemedies := "upgrade.hold", []string{"kvctl status says what the upgrade waits for"}
	if len(behind) > 0 {
		// A transaction goes to its keys' leader. A new node names all that are behind, and the client can name only a released one itself.
		upgrades := slicex.Map(behind, func(node *process) string { return fmt.Sprint("upgrade node ", u.liveID(node)) })
		slices.Sort(upgrades)
		because, txnRemedies = upgrades[0], []string{strings.Join(upgrades, "; ")}
		for _, one := range upgrades {
			txnRemedies = append(txnRemedies, one+", and any other that kvctl status names")
		}
	}
	u.current.wantExit(3, because, "clock", "reset", "--endpoints", through.address)
	u.current.wantExit(3, because, "config", "set", "replicas", "5", "--endpoints", through.address)
	ran := u.transfer(through)
	if _, remedy, _ := strings.Cut(strings.TrimSpace(ran.stderr), "need active version 2: "); ran.code != 3 || !slices.Contains(txnRemedies, remedy) {
		u.t.Errorf("a transaction gave %+v; want exit code 3 and one of %q", ran, txnRemedies)
	}
	// Each key has its own leader, which may be a released node.
	for _, key := range []string{"cart", "wishes"} {
		u.current.wantExit(3, "keep a key's expiry need active version 2", "put", "--tenant", "bank", key, "v", "--keep-ttl", "--endpoints", through.address)
	}
}

// transfer runs a transaction across partitions, which prints how often it has been applied.
func (u *upgrade) transfer(through *process) outcome {
	u.t.Helper()
	return u.current.kvctlReading(strings.NewReader("incr from --by -1\nincr to"), "txn", "--tenant", "bank", "--endpoints", through.address)
}

// wantRefusal starts a node that must exit, and say why in its last line.
func wantRefusal(node *process, kvd string, because ...string) {
	node.t.Helper()
	node.program = []string{kvd}
	node.start()
	code := node.wait()
	lines := strings.Split(strings.TrimSpace(node.log()), "\n")
	last := lines[len(lines)-1]
	if code != 1 || slices.ContainsFunc(because, func(words string) bool { return !strings.Contains(last, words) }) {
		node.t.Fatalf("the node exited with %d, saying %s; want 1 and %q", code, last, because)
	}
}

func TestRollingUpgradeFromTheRelease(t *testing.T) {
	old := released(t)
	u := startUpgrade(t, old)
	first, second, last := u.nodes[0], u.nodes[1], u.nodes[2]
	ids := decode[[]listedNode](u.cluster, "node", "list")
	u.ok("partition", "split", "--tenant", "bank", "m")

	t.Log("a mixed cluster stays at version 1, under a controller of either kind")
	u.replace(first, kvdPath)
	u.makeController(first)
	u.check()
	u.wantNewCallsRefused(first, second, last)
	u.replace(second, kvdPath)
	u.makeController(last)
	u.check()
	u.wantNewCallsRefused(first, last)
	u.wantBackupsWork()

	t.Log("while the operator holds the version, a node can go back")
	u.current.ok("config", "set", "upgrade.hold", "on", "--endpoints", first.address)
	u.replace(last, kvdPath)
	u.wantNewCallsRefused(first)
	u.replace(first, old.kvd)
	u.replace(first, kvdPath)
	u.wantActiveVersion(1)

	t.Log("once the version has risen, the release is shut out")
	u.leaveMark()
	u.current.ok("config", "set", "upgrade.hold", "off")
	u.awaitActiveVersion(2)
	u.check()
	u.current.ok("clock", "reset")
	if ran := u.transfer(first); ran.code != 0 || ran.stdout != "incr  from  -1\nincr  to    1\n" {
		t.Errorf("the first transaction that is allowed gave %+v", ran)
	}
	u.current.ok("put", "--tenant", "bank", "cart", "v", "--keep-ttl", "--if-version", "0")
	u.takeDown(second)
	wantRefusal(second, old.kvd, "run a newer kvd")
	u.bringUp(second, kvdPath)
	wantRefusal(newProcess(t, "--join", first.address), old.kvd, "the joining node", "protocol")
	u.wantIDs(ids)
	u.wantBackupsWork()
	u.finish()
}

func TestVersionRisesByItselfWhenTheLastReleasedNodeIsUpgraded(t *testing.T) {
	t.Parallel()
	c := released(t).startCluster(t, 3)
	ids := decode[[]listedNode](c, "node", "list")
	for _, node := range c.nodes {
		c.wantActiveVersion(1)
		node.kill() // unlike the rolling upgrade, this leaves the new kvd entries to apply
		node.program = []string{kvdPath}
		node.start()
		eventually(t, "the node is ready again", func() bool { return strings.Count(node.log(), "msg=ready") >= 2 })
		c.awaitHealthy()
		c.ok("incr", "restarts")
	}
	c.awaitActiveVersion(2)
	if got := strings.TrimSpace(c.ok("incr", "restarts")); got != "4" {
		t.Errorf("the fourth increment gave %s", got)
	}
	c.wantIDs(ids)
	c.ok("verify")
}

// wantIDs requires that no node has joined, or has had to rejoin as a new one.
func (c *cluster) wantIDs(before []listedNode) {
	c.t.Helper()
	now := decode[[]listedNode](c, "node", "list")
	if !slices.EqualFunc(before, now, func(a, b listedNode) bool { return a.ID == b.ID }) {
		c.t.Errorf("the nodes were %+v, and are %+v", before, now)
	}
}

func TestNewClusterBeginsAtTheNewestVersion(t *testing.T) {
	t.Parallel()
	startCluster(t, 3).wantActiveVersion(int(version.This.Newest))
}
