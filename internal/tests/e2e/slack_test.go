//go:build system && linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestNodeRelaxesItsTimersUnlessTheOperatorHasSetThem(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root may read another process's timer slack")
	}
	for given, want := range map[string]string{"50000": "250000", "1000": "1000"} {
		p := newProcess(t)
		p.program = []string{"sh", "-c", "echo " + given + ` >/proc/$$/timerslack_ns && exec "$0" "$@"`, kvdPath}
		p.start()
		eventually(t, "the node listens", func() bool { return strings.Contains(p.log(), "listening") })
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.cmd.Process.Pid))
		if err != nil || len(threads) < 2 {
			t.Fatalf("the node has %d threads (%v)", len(threads), err)
		}
		for _, thread := range threads {
			if got, err := os.ReadFile("/proc/" + thread.Name() + "/timerslack_ns"); strings.TrimSpace(string(got)) != want {
				t.Errorf("started with a slack of %s, thread %s has %q (%v)", given, thread.Name(), got, err)
			}
		}
		p.kill()
	}
}
