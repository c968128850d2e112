//go:build system && linux

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// site is a workstation and the machines 10.0.0.1 and up, each a network namespace.
// The bridge between them is in the workstation's, so nothing leads in or out.
type site struct {
	t *testing.T
	// prefix, with "desk" or a machine's address, names a namespace.
	prefix string
	// disks has a directory for each address, which that machine sees as /srv.
	disks string
}

func newSite(t *testing.T, machines int) site {
	if os.Geteuid() != 0 {
		t.Skip("making network namespaces needs root")
	}
	s := site{t: t, prefix: "heatsink-" + rand.Text()[:6] + "-", disks: t.TempDir()}
	desk := s.addNamespace("desk")
	s.ip("-n %s link add lan type bridge", desk)
	s.ip("-n %s address add 10.0.0.100/24 dev lan", desk)
	s.ip("-n %s link set lan up", desk)
	for i := 1; i <= machines; i++ {
		host := fmt.Sprint("10.0.0.", i)
		machine := s.addNamespace(host)
		s.ip("-n %s link add port%d type veth peer name eth0 netns %s", desk, i, machine)
		s.ip("-n %s link set port%d master lan up", desk, i)
		s.ip("-n %s address add %s/24 dev eth0", machine, host)
		s.ip("-n %s link set eth0 up", machine)
		if err := os.MkdirAll(filepath.Join(s.disks, host, "heatsink"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func (s site) ip(format string, args ...any) string {
	s.t.Helper()
	line := fmt.Sprintf(format, args...)
	output, err := exec.Command("ip", strings.Fields(line)...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("ip %s: %v: %s", line, err, output)
	}
	return string(output)
}

func (s site) addNamespace(name string) string {
	s.t.Helper()
	s.ip("netns add %s", s.prefix+name)
	s.t.Cleanup(func() {
		s.powerOff(name)
		s.ip("netns delete %s", s.prefix+name)
		if s.t.Failed() {
			s.t.Logf("the log of %s:\n%s", name, s.log(name))
		}
	})
	s.ip("-n %s link set lo up", s.prefix+name)
	return s.prefix + name
}

// powerOff kills what the test has started in a namespace.
func (s site) powerOff(name string) {
	for pids := []string{""}; len(pids) > 0; {
		pids = strings.Fields(s.ip("netns pids %s", s.prefix+name))
		for _, text := range pids {
			if pid, err := strconv.Atoi(text); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended by itself
			}
		}
	}
}

func (s site) log(host string) string {
	text, _ := os.ReadFile(filepath.Join(s.disks, host, "heatsink", "log")) // missing until kvd runs there
	return string(text)
}

func (s site) inside(name string, command ...string) []string {
	return slices.Concat([]string{"ip", "netns", "exec", s.prefix + name}, command)
}

// remoteShell stands in for ssh and scp. "ip netns exec" gives each command mounts of its own.
const remoteShell = `
ssh() { ip netns exec "$PREFIX${1#*@}" sh -c 'mount --bind "$0" /srv && eval "$1"' "$DISKS/${1#*@}" "$2"; }
scp() { local to=${3#*@}; cp "$1" "$2" "$DISKS/${to%%:*}/${to#*:/srv/}"; }
`

// shell runs a script on the workstation.
func (s site) shell(dir, script string) (string, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*patience)
	defer cancel()
	line := s.inside("desk", "bash", "-euo", "pipefail", "-c", remoteShell+script)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + filepath.Dir(kvdPath) + ":" + os.Getenv("PATH"), "PREFIX=" + s.prefix, "DISKS=" + s.disks}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestTheDeploymentPageWorksAsWritten(t *testing.T) {
	s, dir := newSite(t, 4), t.TempDir()
	page, err := os.ReadFile("../../../docs/guides/deploy.md")
	if err != nil {
		t.Fatal(err)
	}
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		script.WriteString(block[1])
		if strings.Contains(block[1], "\ninstall_node ") {
			// A reader is slower than a node's start.
			script.WriteString(`for run in "$DISKS"/*/heatsink/run; do until grep -qs listening "${run%run}log"; do sleep 0.1; done; done` + "\n")
		}
	}
	output, err := s.shell(dir, script.String())
	if t.Log(output); err != nil || !strings.Contains(output, "\nhello") {
		t.Fatalf("the page's commands ended with %v", err)
	}
	for i := 1; i <= 4; i++ {
		eventually(t, "the renewed certificate is in force", func() bool { return strings.Contains(s.log(fmt.Sprint("10.0.0.", i)), "reloaded") })
	}

	const kvctl = "kvctl --timeout 1m --endpoints 10.0.0.4:7400 --tls-ca certs/ca.crt "
	eventually(t, "four nodes are healthy", func() bool {
		status, _ := s.shell(dir, kvctl+"--token-file watch.token status -o json")
		return strings.Contains(status, `"healthy": true`) && strings.Count(status, `"live"`) == 4
	})
	s.powerOff("10.0.0.1")
	if got, err := s.shell(dir, kvctl+"--token-file checkout.token --tenant shop get greeting"); got != "hello" {
		t.Errorf("with one machine off, the get gives %q (error: %v)", got, err)
	}
}

func TestKvdLeavesLoopbackOnlyWithTLSOrWhenTold(t *testing.T) {
	s := newSite(t, 1)
	start := func(flags ...string) *process {
		node := newProcess(t, flags...)
		node.program = s.inside("10.0.0.1", kvdPath)
		node.start()
		return node
	}
	for _, flags := range [][]string{{"--listen", "10.0.0.1:7400"}, {"--listen", ":7400"}, {"--http", "0.0.0.0:7401"}} {
		node := start(flags...)
		if code := node.wait(); code != 2 || !strings.Contains(node.log(), strings.Join(flags, " ")+" is beyond loopback") {
			t.Errorf("with %v, kvd exits with %d: %s", flags, code, node.log())
		}
	}
	node := start("--listen", "10.0.0.1:7400", "--insecure")
	eventually(t, "it serves the workstation", func() bool {
		_, err := s.shell(t.TempDir(), "kvctl --endpoints 10.0.0.1:7400 put melon ripe")
		return err == nil
	})
	if !strings.Contains(node.log(), "nothing is encrypted") {
		t.Errorf("it gives no warning: %s", node.log())
	}
}
