//go:build system

package e2e

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The longest names that the store takes, and two keys that differ only at the end.
var (
	longTenant = strings.Repeat("t", 59) + "-end"
	longKey    = "hot " + strings.Repeat("word ", 817) + "hot-end"
	longLimit  = strings.Repeat("x", 4086) + "-limit-end"
	twinKeys   = []string{"user:1234567890:cart:items:a", "user:1234567890:cart:items:b"}
)

func TestTheDashboardFitsAnyNameAndNeverMisleads(t *testing.T) {
	t.Parallel()
	c := incident{newCluster(t, 3)}
	redis := freeAddress(t)
	c.nodes[0].flags = append(c.nodes[0].flags, "--resp", redis)
	c.start()
	c.ok("config", "set", "hot-floor", "20")
	c.ok("config", "set", "remedy.throttle", "off") // a busy machine would add throttles of its own
	c.ok("limit", "set", "--tenant", longTenant, "--key", longLimit, "--ops", "1")
	tenant := c.dial().Tenant(longTenant)
	c.keepReading(tenant, longKey, 5*time.Millisecond, 4)
	c.keepReading(tenant, longLimit, 100*time.Millisecond, 4)
	for _, key := range twinKeys {
		c.keepReading(tenant, key, 200*time.Millisecond, 1)
	}
	connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", redis)
	must(t, err)
	defer func() { _ = connection.Close() }()

	serving, other := c.nodes[1], c.nodes[2]
	b := openBrowser(t, "http://"+serving.httpAddress+"/")
	b.await("totals", "1 RESP connection")
	b.await("caption", "History begins at")

	longNamesFit(b, 1280)
	b.await("keys", twinKeys...)
	theKeyboardReadsTheMap(b)
	longNamesFit(b, 390)
	aTapReadsTheMap(b)
	theLogPagesBack(b, serving)
	theWindowOutlivesAReload(b)
	aHungNodeMakesThePageStale(b, serving)
	whatStandsStillSaysSo(b, other)
	if _, complaints := b.noted(); len(complaints) > 0 {
		t.Errorf("the browser complained: %q", complaints)
	}
}

// misfits lists what is wrong with the layout.
const misfits = `(() => {
	const all = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
	const say = (what) => (e) => what + ": " + e.textContent.slice(0, 60);
	return [
		...all("html, .panel, .list, #events, #figures").filter((e) => e.scrollWidth > e.clientWidth).map(say("scrolls sideways")),
		...all(".name").filter((e) => e.scrollWidth > e.clientWidth).map(say("has lost its end")),
		...all(".name[role]").filter((e) => e.clientWidth < 120).map(say("is squeezed")),
		...all(".event > div").filter((e) => e.clientWidth < 300).map(say("is narrow")),
		...all(".event, tr, .finding, #tip").filter((e) => e.clientHeight > 400).map(say("is tall")),
	];
})()`

func wantFit(b *browser) {
	b.t.Helper()
	if wrong := evaluate[[]string](b, misfits); len(wrong) > 0 {
		b.t.Errorf("at %d px: %q", evaluate[int](b, "innerWidth"), wrong)
	}
}

func longNamesFit(b *browser, width int64) {
	b.do(chromedp.EmulateViewport(width, 900, chromedp.EmulateTouch), chromedp.Reload())
	b.await("findings", "hot word", "…", "hot-end", "t-end", "spread-reads")
	b.await("remedies", "spread-reads", "hot-end")
	b.await("restraints", "limit 1", "-limit-end", "refused")
	b.await("keys", "hot-end", "items:a", "items:b")
	b.await("events", "spread-reads", `hot-end"`)
	wantFit(b)

	b.click("#restraints .strong")
	if whole := b.await("whole-text", "-limit-end"); whole != longLimit {
		b.t.Errorf("the whole name has %d bytes, want %d", len(whole), len(longLimit))
	}
	wantFit(b)
	b.click("#close")
}

func theKeyboardReadsTheMap(b *browser) {
	b.awaitTrue("the map has heat", brightSpot+".length > 0")
	b.do(chromedp.Focus(chromedp.ID("map")), chromedp.KeyEvent(kb.End))
	b.await("tip", "/s")
	wantFit(b)
	awaitText(b.t, func() string {
		b.do(chromedp.KeyEvent(kb.ArrowDown))
		return b.await("tip", "")
	}, "Node 1")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.awaitTrue("Escape closes the figures", `document.getElementById("tip").hidden`)
}

func aTapReadsTheMap(b *browser) {
	awaitText(b.t, func() string {
		b.click("#unpin")
		if spot := evaluate[[]float64](b, brightSpot); len(spot) == 2 {
			b.do(chromedp.TapXY(spot[0], spot[1]))
		}
		return evaluate[string](b, `document.querySelector("#tip.pinned")?.innerText ?? ""`)
	}, "ttt", "…", "/s") // the history keeps only the start of a long key
	wantFit(b)
}

func theLogPagesBack(b *browser, node *process) {
	conn, err := grpc.NewClient(node.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(b.t, err)
	defer func() { _ = conn.Close() }()
	for minutes := 101; minutes <= 200; minutes++ {
		_, err := pb.NewAdminClient(conn).SetSetting(b.t.Context(), &pb.SetSettingRequest{Name: "cool-down", Value: fmt.Sprint(minutes, "m")})
		must(b.t, err)
	}
	if latest := b.await("events", "3h20m"); strings.Contains(latest, "founded") {
		b.t.Error("the latest events reach back to the first")
	}
	b.click("#older")
	b.await("events", "founded")
	b.await("reach", "Older events")
	b.awaitTrue("the log ends", `document.getElementById("older").disabled`)
	b.click("#newer")
	b.await("events", "3h20m")
}

func theWindowOutlivesAReload(b *browser) {
	b.click(`[value="24h"]`)
	b.do(chromedp.Reload())
	b.await("caption", "History begins at")
	if chosen := evaluate[string](b, `document.querySelector("[aria-pressed=true]").textContent`); chosen != "24 h" {
		b.t.Errorf("after a reload the window is %s", chosen)
	}
}

func aHungNodeMakesThePageStale(b *browser, node *process) {
	b.await("health", "healthy")
	must(b.t, node.cmd.Process.Signal(syscall.SIGSTOP))
	stopped := time.Now()
	b.await("health", "stale")
	b.t.Logf("the page was stale after %v", time.Since(stopped))
	b.await("problems", "does not answer in time") // a request that has timed out gives other words
	must(b.t, node.cmd.Process.Signal(syscall.SIGCONT))
	b.await("health", "healthy")
}

func whatStandsStillSaysSo(b *browser, node *process) {
	const frozen = `getComputedStyle(document.getElementById("members"), "::after").content.includes("Frozen")`
	b.await("totals", "3 of 3")
	evaluate[bool](b, `(getSelection().selectAllChildren(document.body), true)`)
	b.awaitTrue("the nodes say that they are frozen", frozen)
	node.kill()
	b.await("health", "not healthy")
	b.await("totals", "2 of 3")
	evaluate[bool](b, `(getSelection().removeAllRanges(), true)`)
	b.await("nodes", "down")
	b.awaitTrue("the nodes thaw", "!"+frozen)

	const panels = `document.querySelector("main").textContent + document.getElementById("map").toDataURL()`
	const answers = `performance.getEntriesByType("resource").filter((r) => r.name.endsWith("window=120s")).length`
	b.click("#pause")
	before := evaluate[string](b, panels)
	b.click(`[value="2m"]`)
	b.awaitTrue("the other window has come, and been taken in", answers+" >= 2")
	b.await("paused", "still shows 24 h", "2 min when you resume")
	b.await("problems", "down")
	if evaluate[string](b, panels) != before {
		b.t.Error("the page changed during a pause")
	}
	b.click("#pause")
	b.awaitTrue("the pause ends", `!document.getElementById("paused").checkVisibility()`)
	if evaluate[string](b, panels) == before {
		b.t.Error("the page did not change after the pause")
	}
}
