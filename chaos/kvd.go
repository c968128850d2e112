package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const module = "github.com/heatsink-kv/heatsink"

// findKvd returns the program to test, and a function that deletes it if it had to
// be built.
func findKvd(ctx context.Context, options Options) (path string, discard func(), err error) {
	keep := func() {}
	if options.Kvd != "" {
		return options.Kvd, keep, nil
	}
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "kvd")); err == nil {
			return path, keep, nil
		}
	}
	if path, err := exec.LookPath("kvd"); err == nil {
		return path, keep, nil
	}
	if out, err := exec.CommandContext(ctx, "go", "list", "-m").Output(); err != nil || strings.TrimSpace(string(out)) != module {
		return "", nil, fmt.Errorf("%w options: there is no kvd beside this program or on PATH; install it, or give its path", ErrInvalid)
	}
	dir, err := os.MkdirTemp("", "heatsink-kvd-")
	if err != nil {
		return "", nil, err
	}
	discard = func() { _ = os.RemoveAll(dir) }
	options.Progress("building kvd from this checkout")
	path = filepath.Join(dir, "kvd")
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", path, module+"/cmd/kvd").CombinedOutput(); err != nil {
		discard()
		return "", nil, fmt.Errorf("build kvd: %w\n%s", err, out)
	}
	return path, discard, nil
}
