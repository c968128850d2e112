package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/version"
)

func TestDirectoryThatIsNotOursIsRefusedAndLeftAlone(t *testing.T) {
	for name, c := range map[string]struct{ file, content, want string }{
		"other files":              {"notes.txt", "", "not Heatsink's"},
		"another program's format": {formatFile, "postgres 17\n", "not Heatsink's"},
		"a newer format":           {formatFile, fmt.Sprintf(formatPattern, version.This.Newest+1), "run a newer kvd"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o600))
			wantRefusal(t, dir, c.want)
			if names, _ := os.ReadDir(dir); len(names) != 1 {
				t.Errorf("the directory now holds %v", names)
			}
		})
	}
}

func TestDirectoryIsLockedUntilClosed(t *testing.T) {
	options := optionsOn(vfs.Default)
	options.Dir = t.TempDir()
	check(t, os.Mkdir(filepath.Join(options.Dir, "lost+found"), 0o700)) // a fresh volume counts as empty
	for range 2 {
		s, err := Open(options)
		check(t, err)
		wantRefusal(t, options.Dir, "locked by another kvd")
		check(t, s.Close())
	}
}

func wantRefusal(t *testing.T, dir, want string) {
	t.Helper()
	_, err := Open(Options{Dir: dir})
	if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), dir) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line that names the directory and says %q", err, want)
	}
}
