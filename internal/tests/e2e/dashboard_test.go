//go:build system

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// brightSpot is where on the screen the heat map has one of its hottest colours, if it has.
const brightSpot = `(() => {
	const map = document.getElementById("map");
	map.scrollIntoView({ block: "center" });
	const box = map.getBoundingClientRect();
	const { data } = map.getContext("2d").getImageData(0, 0, map.width, map.height);
	const flagsEnd = 44, labelsEnd = Math.min(240, 0.3 * map.width);
	for (let i = 4 * map.width * flagsEnd; i < data.length; i += 4) {
		const x = (i / 4) % map.width;
		if (x > labelsEnd && data[i] >= 250 && data[i + 2] < 180) return [box.left + x + 1, box.top + Math.floor(i / 4 / map.width) + 3];
	}
	return [];
})()`

func theDashboardShowsIt(t *testing.T, c incident) {
	origin := "http://" + c.nodes[1].httpAddress + "/"
	b := openBrowser(t, origin)
	b.await("findings", "<img src=x", "read-hot-key", "spread-reads", "acme", "isolate")
	b.await("restraints", "limit 1", limitedPrefix+"*", "refused")
	b.await("remedies", "spread-reads", awkwardShown, "isolate", "acme", "until an operator")
	b.await("keys", awkwardShown)
	b.await("callers", awkwardCaller)
	b.await("events", "spread-reads", "<img src=x id=made>")
	b.do(chromedp.Click(chromedp.ID("everything")))
	b.await("events", "outcome")
	b.await("nodes", append(c.endpoints(), "controller")...)
	awaitText(t, func() string {
		if spot := evaluate[[]float64](b, brightSpot); len(spot) == 2 {
			b.do(chromedp.MouseEvent("mouseMoved", spot[0], spot[1]))
		}
		return evaluate[string](b, `document.getElementById("tip").textContent`)
	}, `shop/"`, "/s")
	if made := evaluate[int](b, `document.querySelectorAll("#made, main img, main i").length`); made > 0 {
		t.Errorf("keys or names became %d elements", made)
	}
	wantInert(t, "the page", evaluate[string](b, "document.body.textContent"))

	b.do(chromedp.Click(chromedp.CSS(`[data-seconds="3600"]`)))
	awaitText(t, func() string { requested, _ := b.noted(); return fmt.Sprint(requested) }, "window=3600s")
	if code, body := c.fetch(c.nodes[1], "/api/summary?window=25h"); code != http.StatusBadRequest || !strings.Contains(body, "1s to 24h") {
		t.Errorf("too long a window gives %d: %s", code, body)
	}

	c.nodes[2].kill()
	b.await("health", "not healthy")
	b.await("totals", "2 of 3")
	b.await("events", "node-down")
	c.nodes[1].kill()
	b.await("problems", "does not answer")

	requested, complaints := b.noted()
	for _, url := range requested {
		if !strings.HasPrefix(url, origin) {
			t.Errorf("the page asked for %s", url)
		}
	}
	if len(complaints) > 0 {
		t.Errorf("the browser complained: %q", complaints)
	}
}

func TestTheDashboardAsksForAToken(t *testing.T) {
	t.Parallel()
	c := startLocked(t, 1)
	b := openBrowser(t, "https://"+c.nodes[0].httpAddress+"/", chromedp.IgnoreCertErrors) // it does not know the test's CA
	enter := func(token string) {
		b.await("login", "needs a token")
		b.do(chromedp.SendKeys(chromedp.ID("token"), token+kb.Enter))
	}
	enter(c.token("app", "--write", "shop"))
	b.await("refusal", "monitor")
	enter(c.token("watch", "--monitor"))
	b.await("nodes", c.nodes[0].address)
	b.await("findings", "No traffic")
	b.await("events", "token watch", "by cert:")

	c.ok("token", "revoke", "watch")
	b.await("login", "needs a token")
	if shown := evaluate[string](b, "document.body.innerText"); strings.Contains(shown, c.nodes[0].address) {
		t.Errorf("the cluster is still shown:\n%s", shown)
	}
}

func TestTheDashboardWarnsOfAClusterThatIsStillOpen(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, append(tlsFlags(createCertificates(t).Node(loopback)), "--tls-mode", "allow")...)
	openBrowser(t, "http://"+c.nodes[0].httpAddress+"/").await("notices", "Still open", "allow on node 1")
}
