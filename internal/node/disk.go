package node

import (
	"errors"
	"os"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/storage"
)

// openDir opens the data directory. A node that is on its way back to a cluster adds its former
// peers to the --join addresses.
func (c *Config) openDir() (*datadir.Dir, error) {
	options := storage.Options{Dir: c.DataDir, FS: c.Seams.FS, MemoryBytes: c.MemoryBytes, MaxDiskBytes: c.MaxDiskBytes, Logger: c.Logger, Fatal: c.Seams.Fatal}
	if options.Fatal == nil {
		options.Fatal = c.diskFailed
	}
	dir, err := datadir.Open(options)
	if err == nil && dir.Returning != nil {
		c.Join = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Join, dir.FormerPeers))))
	}
	return dir, err
}

// diskFailed restarts or ends the process. It does not return, so the code that met the failure
// never gets to use what it read.
func (c Config) diskFailed(err error) {
	if errors.As(err, new(*storage.Damage)) && c.Restart != nil {
		c.Logger.Error("the store cannot be trusted, so this node starts over", "dir", c.DataDir, "error", err)
		err = errors.Join(err, c.Restart())
	}
	c.Logger.Error("the disk failed, so this node stops", "dir", c.DataDir, "error", err)
	os.Exit(1)
}

// fatal ends the process at once, because it could not go on without doing harm.
func (c Config) fatal(err error) {
	if c.Seams.Fatal != nil {
		c.Seams.Fatal(err)
	}
	c.Logger.Error("this node stops", "error", err)
	os.Exit(1)
}
