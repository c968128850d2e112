//go:build system

package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// terminal is a tmux server of the test's own, with one pane.
type terminal struct {
	t      *testing.T
	socket string
}

// openTerminal runs a shell's command line, in which kvctl reaches the cluster.
func (c incident) openTerminal(line string) terminal {
	term := terminal{c.t, filepath.Join(c.t.TempDir(), "s")}
	term.tmux("new-session", "-d", "-x", "130", "-y", "45", "-e", "HEATSINK_ENDPOINTS="+strings.Join(c.endpoints(), ","), "-e", "KVCTL="+kvctlPath, "sh", "-c", line)
	c.t.Cleanup(func() { term.tmux("kill-server") })
	return term
}

func (term terminal) tmux(args ...string) string {
	term.t.Helper()
	output, err := exec.Command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", term.socket}, args...)...).CombinedOutput()
	if err != nil {
		term.t.Fatalf("tmux %s: %v: %s", args[0], err, output)
	}
	return string(output)
}

func (term terminal) screen() string { return term.tmux("capture-pane", "-p") }

func topInATerminal(t *testing.T, c incident) {
	term := c.openTerminal(`"$KVCTL" top --interval 200ms; echo "left with $?"; read -r _`)
	awaitText(t, term.screen, "KEYS OVER TIME", "◆", c.nodes[2].address, awkwardShown, "read-hot-key", "spread-reads", "prefix "+limitedPrefix+"* shop", "tenant acme")

	term.tmux("send-keys", "3")
	awaitText(t, term.screen, "CALLER", awkwardCaller, "isolate")
	term.tmux("send-keys", "4")
	c.ok("config", "set", "max-copies", "3")
	awaitText(t, term.screen, "max-copies")

	term.tmux("resize-window", "-x", "60", "-y", "12")
	term.tmux("send-keys", "1", "p")
	awaitText(t, term.screen, "Heatsink", "KEYS OVER TIME", "p paused")
	if title := term.tmux("display-message", "-p", "#{pane_title}"); strings.Contains(title, "titled") {
		t.Errorf("a key set the terminal's title to %q", title)
	}
	term.tmux("send-keys", "q")
	if left := awaitText(t, term.screen, "left with 0"); strings.Contains(left, "Heatsink") {
		t.Errorf("top did not give the screen back:\n%s", left)
	}
}

func topInAPipe(t *testing.T, c incident) {
	wantInert(t, "the output", awaitText(t, func() string { return c.ok("top") }, awkwardShown, "read-hot-key", "HELD BACK"))
	if nodes := decode[struct{ Nodes []listedNode }](c.cluster, "top").Nodes; len(nodes) != len(c.nodes) {
		t.Errorf("-o json lists the nodes %v", nodes)
	}
	c.wantExit(3, "", "top", "--endpoints", freeAddress(t), "--timeout", "200ms")
}

// choices returns what a shell is offered for the last word of a line.
func (c incident) choices(line string) (choices []string) {
	c.t.Helper()
	for choice := range strings.Lines(c.ok(append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...)) {
		if !strings.HasPrefix(choice, ":") {
			choices = append(choices, strings.TrimSpace(choice))
		}
	}
	return choices
}

func completionAsksTheCluster(t *testing.T, c incident) {
	for line, want := range map[string][]string{
		"parti":                   {"partition"},
		"node drain ":             {"1", "2", "3"},
		"partition lead 2 ":       {"1", "2", "3"},
		"config set redact-keys ": {"on", "off", "default"},
		"hot -o ":                 {"table", "json"},
		"tenant rejoin ":          {"acme"},
		"explain --tenant acme ":  {"calm"},
		// Its keys would mean something to a shell.
		"explain --tenant shop ": nil,
		"node drain --timeout 200ms --endpoints " + freeAddress(t) + " ": nil,
	} {
		if got := c.choices(line); !slices.Equal(got, want) {
			t.Errorf("%q is completed with %q, want %q", line, got, want)
		}
	}
	if got := c.choices("bench "); !slices.Contains(got, "viral-item") {
		t.Errorf("bench is completed with %q", got)
	}
	load := exec.CommandContext(t.Context(), "bash", "-c", `source <("$0" completion bash) && complete -p kvctl`, kvctlPath)
	if output, err := load.CombinedOutput(); err != nil {
		t.Errorf("bash does not take the script: %v: %s", err, output)
	}
}
