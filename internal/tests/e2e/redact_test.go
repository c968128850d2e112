//go:build system

package e2e

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"testing"
	"time"
)

func digestOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return "sha256:" + hex.EncodeToString(sum[:])[:12]
}

func redactKeysHidesKeys(t *testing.T, c incident) {
	c.ok("config", "set", "redact-keys", "on")
	defer c.ok("config", "set", "redact-keys", "default")
	// Events from before the change are hidden too. Once a node hides them, it has the setting.
	for _, node := range c.nodes {
		awaitText(t, func() string { return c.ok("events", "--endpoints", node.address) }, digestOf(awkwardKey), digestOf(limitedPrefix))
	}

	c.ok("partition", "split", "hush-boundary", "--tenant", "shop")
	c.ok("put", "hush-counter", "1", "--tenant", "shop")
	c.ok("key", "salt", "hush-counter", "--tenant", "shop")
	c.ok("key", "unsalt", "hush-counter", "--tenant", "shop")
	c.ok("key", "cache", "hush-cached", "--staleness", "1s", "--for", "1s", "--tenant", "shop")
	c.ok("limit", "set", "--key", "hush-limited", "--ops", "9", "--for", "1s", "--tenant", "shop")
	c.keepReading(c.dial().Tenant("shop"), "hush-viral", 5*time.Millisecond, 4)
	digests := []string{digestOf("hush-boundary"), digestOf("hush-counter"), digestOf("hush-cached"), digestOf("hush-limited"), digestOf("hush-viral")}

	events := awaitText(t, func() string { return c.ok("events", "-o", "json") }, digests...)
	metrics := awaitText(t, c.allMetrics, digestOf("hush-viral"))
	for what, text := range map[string]string{"events": events, "metrics": metrics} {
		if strings.Contains(text, "hush") || strings.Contains(text, "titled") || strings.Contains(text, "secret/") {
			t.Errorf("the %s show a key:\n%s", what, text)
		}
	}
	for line := range strings.Lines(awaitText(t, c.logs, digests...)) {
		if strings.Contains(line, "hush") {
			t.Errorf("a log shows a key: %s", line)
		}
	}
}
