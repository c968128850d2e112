//go:build system

package e2e

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// nodeModules installs the packages of testdata/nodejs once for all tests, beside the programs under test.
var nodeModules = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(filepath.Dir(kvdPath), "nodejs")
	if err := os.CopyFS(dir, os.DirFS("testdata/nodejs")); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	npm := exec.CommandContext(ctx, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	npm.Dir = dir
	if output, err := npm.CombinedOutput(); err != nil {
		return "", fmt.Errorf("npm ci: %w\n%s", err, output)
	}
	return filepath.Join(dir, "node_modules"), nil
})

// installNodeJS returns a copy of testdata/nodejs that has its packages.
func installNodeJS(t *testing.T) (dir string) {
	t.Helper()
	modules, err := nodeModules()
	if err != nil {
		t.Fatal(err)
	}
	dir = t.TempDir()
	if err := cmp.Or(os.Symlink(modules, filepath.Join(dir, "node_modules")), os.CopyFS(dir, os.DirFS("testdata/nodejs"))); err != nil {
		t.Fatal(err)
	}
	return dir
}

// nodeJSCommand installs the scripts of testdata/nodejs, and prepares to run one against some nodes.
func nodeJSCommand(t *testing.T, script string, endpoints ...string) *exec.Cmd {
	t.Helper()
	protos, err := filepath.Abs("../../../proto")
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "node", append([]string{script, protos}, endpoints...)...)
	cmd.Dir = installNodeJS(t)
	return cmd
}

func aNodeJSClientWorks(t *testing.T, c locked) {
	cmd := nodeJSCommand(t, "client.js", c.nodes[0].address)
	cmd.Env = append(os.Environ(), c.withToken(c.token("nodejs", "--write", "shop", "--read", "catalog")).kvctlEnv...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("client.js: %v\n%s", err, output)
	}
	if got := strings.TrimSpace(c.ok("get", "--tenant", "shop", "fruit/plum")); got != "sour" {
		t.Errorf("the key that it wrote is %q", got)
	}
}

func TestANodeJSClientSellsExactlyTheStockWhileNodesDie(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.ok("partition", "split", "--tenant", "shop", "stock/")
	sale := nodeJSCommand(t, "sale.js", c.endpoints()...)
	var problems strings.Builder
	sale.Stderr = &problems
	victims, errIn := sale.StdinPipe()
	stdout, errOut := sale.StdoutPipe()
	if err := cmp.Or(errIn, errOut, sale.Start()); err != nil {
		t.Fatal(err)
	}
	waves := bufio.NewScanner(stdout)
	for _, node := range c.nodes {
		if _, err := fmt.Fprintln(victims, node.cmd.Process.Pid); err != nil || !waves.Scan() {
			t.Fatalf("sale.js ended early: %v\n%s", sale.Wait(), &problems)
		}
		t.Log(waves.Text())
		node.wait()
		node.start()
		eventually(t, "the node is ready again", func() bool { return strings.Count(node.log(), "msg=ready") >= 2 })
		c.awaitHealthy()
	}
	_ = victims.Close() // sale.js then checks the orders
	if err := sale.Wait(); err != nil {
		t.Fatalf("sale.js: %v\n%s", err, &problems)
	}

	watched := incident{cluster: c}
	if !regexp.MustCompile(`transactions_total{path="across"} [1-9]`).MatchString(watched.allMetrics()) {
		t.Error("no node counts a transaction across partitions")
	}
	eventually(t, "no intent is left", func() bool {
		return !slices.ContainsFunc(c.nodes, func(node *process) bool {
			return !strings.Contains(watched.metrics(node), "\nheatsink_transaction_intents 0\n")
		})
	})
	c.ok("verify")
}
