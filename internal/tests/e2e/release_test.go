//go:build system

package e2e

import (
	"archive/zip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// releasedCommit is the last release, from which users must be able to upgrade.
const releasedCommit = "0a8c4c4279394725a476a630e2d8eef48ec24147"

// release is the programs that were built from releasedCommit.
type release struct{ kvd, kvctl string }

var errNoHistory = errors.New("this checkout lacks the released commit " + releasedCommit)

// released builds the release from git's history, and skips the test if that is absent.
func released(t *testing.T) release {
	t.Helper()
	dir, err := releaseDir()
	if errors.Is(err, errNoHistory) {
		t.Skipf("%v, so only the files in %s show that it can be upgraded from", err, fixtureDir)
	} else if err != nil {
		t.Fatal(err)
	}
	return release{kvd: filepath.Join(dir, "kvd"), kvctl: filepath.Join(dir, "kvctl")}
}

// releaseDir returns where the release's programs are. They never change, so they are
// kept in the user's cache directory for the next time.
var releaseDir = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "heatsink-systemtest")
	dir := filepath.Join(cache, releasedCommit)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if exec.Command("git", "cat-file", "-e", releasedCommit).Run() != nil {
		return "", errNoHistory
	}
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(cache, "building")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	built, err := buildRelease(scratch)
	if err != nil {
		return "", err
	}
	if err := os.Rename(built, dir); err != nil && !errors.Is(err, os.ErrExist) { // another run may have been quicker
		return "", err
	}
	return dir, nil
})

// buildRelease works in a scratch directory, and returns the one within it that has the programs.
func buildRelease(scratch string) (string, error) {
	archive, source, built := filepath.Join(scratch, "source.zip"), filepath.Join(scratch, "source"), filepath.Join(scratch, "bin")
	if output, err := exec.Command("git", "-C", "../../..", "archive", "-o", archive, releasedCommit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("git archive: %w: %s", err, output)
	}
	if err := unzip(archive, source); err != nil {
		return "", err
	}
	build := exec.Command("go", "-C", source, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", built+"/", "./cmd/kvd", "./cmd/kvctl")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the release: %w: %s", err, output)
	}
	return built, nil
}

func unzip(archive, dir string) error {
	files, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	return errors.Join(os.CopyFS(dir, files), files.Close())
}

// startCluster returns a healthy cluster of released nodes, whose commands use the released kvctl.
func (r release) startCluster(t *testing.T, size int) *cluster {
	t.Helper()
	c := newCluster(t, size)
	c.kvctlPath = r.kvctl
	for _, node := range c.nodes {
		node.program = []string{r.kvd}
	}
	c.start()
	return c
}

// withNewKvctl returns the same cluster, with commands that use the kvctl under test.
func (c *cluster) withNewKvctl() *cluster {
	same := *c
	same.kvctlPath = ""
	return &same
}
