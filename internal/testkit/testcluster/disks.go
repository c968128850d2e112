package testcluster

import (
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage"
)

// CopyDisk returns a node's disk as a snapshot of its volume would have it.
func (c *Cluster) CopyDisk(i int) *vfs.MemFS {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[i].disk.CrashClone(vfs.CrashCloneCfg{})
}

// RestoreDisk crashes a node, and gives it a copy in place of its disk.
func (c *Cluster) RestoreDisk(i int, copied *vfs.MemFS) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.powerOff(i)
	c.machines[i].disk = copied.CrashClone(vfs.CrashCloneCfg{})
}

// OnDisk runs a function on a node's disk, on which the data directory is "data".
func (c *Cluster) OnDisk(i int, use func(vfs.FS)) {
	c.mu.Lock()
	disk := c.machines[i].disk
	c.mu.Unlock()
	use(disk)
}

// WithStore opens a directory on a node's disk that no node is using.
func (c *Cluster) WithStore(i int, dir string, use func(*storage.Store)) {
	c.t.Helper()
	c.OnDisk(i, func(disk vfs.FS) {
		store, err := storage.Open(storage.Options{Dir: dir, FS: disk, MemoryBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			c.t.Fatal(err)
		}
		defer func() { _ = store.Close() }()
		use(store)
	})
}
