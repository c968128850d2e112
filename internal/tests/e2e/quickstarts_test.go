//go:build system

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// guideBlock returns the one block of code in a language that the guide to other languages has.
func guideBlock(t *testing.T, language string) string {
	t.Helper()
	guide, err := os.ReadFile("../../../docs/guides/languages.md")
	blocks := regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllSubmatch(guide, -1)
	if len(blocks) != 1 {
		t.Fatalf("the guide has %d blocks of %s (%v)", len(blocks), language, err)
	}
	return string(blocks[0][1])
}

// setUpQuickstart gives a directory our proto files and one of the guide's programs.
func setUpQuickstart(t *testing.T, dir, file, language string) {
	t.Helper()
	if err := os.CopyFS(filepath.Join(dir, "proto"), os.DirFS("../../../proto")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, file), []byte(guideBlock(t, language)), 0o600); err != nil {
		t.Fatal(err)
	}
}

func pythonWithGRPC(t *testing.T) string {
	t.Helper()
	for _, python := range []string{"/usr/bin/python3", "python3"} { // the first fits Debian's protoc
		if exec.CommandContext(t.Context(), python, "-c", "import grpc, google.protobuf").Run() == nil {
			return python
		}
	}
	t.Fatal("python3 lacks grpcio or protobuf; .ci/run installs them")
	return ""
}

func TestTheQuickstartsNeedOnlyOurProtoFiles(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	wantOutput := func(t *testing.T, dir string, line ...string) {
		t.Helper()
		if got, want := mustRun(t, dir, append(line, c.nodes[0].address)...), guideBlock(t, "text"); got != want {
			t.Errorf("it printed\n%s\nbut the guide says\n%s", got, want)
		}
	}
	t.Run("Node.js", func(t *testing.T) {
		dir := installNodeJS(t)
		setUpQuickstart(t, dir, "quickstart.cjs", "js")
		wantOutput(t, dir, "node", "quickstart.cjs")
	})
	t.Run("Python", func(t *testing.T) {
		dir := t.TempDir()
		setUpQuickstart(t, dir, "quickstart.py", "python")
		mustRun(t, dir, "sh", "-c", guideBlock(t, "sh"))
		wantOutput(t, dir, pythonWithGRPC(t), "quickstart.py")
	})
}
