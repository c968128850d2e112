package integrity

import (
	"errors"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

func TestALostEndIsFoundOutAlthoughNoMarkerWasWritten(t *testing.T) {
	for name, markersCutOff := range map[string]bool{"mapped": false, "after a fault in the mapping": true} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			writes := 0
			dir := files.Dir{Path: t.TempDir(), FS: errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpFileWriteAt {
					writes++
				}
				return nil
			}))}
			must(os.Mkdir(dir.Join(files.LogsDir), 0o700))
			running, err := Open(dir)
			must(err)
			defer running.Close()
			path := dir.Sub(files.LogsDir).Join("000002.log")
			log, err := running.Create(path, vfs.WriteCategoryUnspecified)
			must(err)
			defer log.Close()
			if writes = 0; markersCutOff {
				must(os.Truncate(dir.Join(MarkerFile), 0))
			}
			for range 3 {
				_, err := log.Write([]byte("entry"))
				must(errors.Join(err, log.SyncData()))
			}
			if (writes > 0) != markersCutOff {
				t.Errorf("the markers took %d writes", writes)
			}

			restarted, err := Open(dir) // nothing has been closed, as after a kill
			must(err)
			defer restarted.Close()
			must(restarted.Check())
			must(os.Truncate(path, 3*int64(len("entry"))-1))
			if err := restarted.Check(); !errors.As(err, new(Mismatch)) {
				t.Errorf("without the log's last byte: %v", err)
			}
		})
	}
}
