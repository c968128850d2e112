//go:build system

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func aNodeJSClientWorks(t *testing.T, c locked) {
	dir := t.TempDir()
	c.check(os.CopyFS(dir, os.DirFS("testdata/nodejs")))
	protos, err := filepath.Abs("../../../proto")
	c.check(err)
	env := append(os.Environ(), c.withToken(c.token("nodejs", "--write", "shop", "--read", "catalog")).kvctlEnv...)
	for _, line := range [][]string{
		{"npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"},
		{"node", "client.js", protos, c.nodes[0].address},
	} {
		cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
		cmd.Dir, cmd.Env = dir, env
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", strings.Join(line, " "), err, output)
		}
	}
	if got := strings.TrimSpace(c.ok("get", "--tenant", "shop", "fruit/plum")); got != "sour" {
		t.Errorf("the key that it wrote is %q", got)
	}
}
