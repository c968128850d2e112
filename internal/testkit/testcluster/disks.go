package testcluster

import (
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage"
)

// CopyDisk returns a node's disk as a snapshot of its volume would have it.
func (ms *Machines) CopyDisk(i int) *vfs.MemFS {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.all[i].disk.CrashClone(vfs.CrashCloneCfg{})
}

// RestoreDisk crashes a node, and gives it a copy in place of its disk.
func (ms *Machines) RestoreDisk(i int, copied *vfs.MemFS) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.powerOff(i)
	ms.all[i].disk = copied.CrashClone(vfs.CrashCloneCfg{})
}

// OnDisk runs a function on a node's disk, on which the data directory is "data".
func (ms *Machines) OnDisk(i int, use func(vfs.FS)) {
	ms.mu.Lock()
	disk := ms.all[i].disk
	ms.mu.Unlock()
	use(disk)
}

// WithStore opens a directory on a node's disk that no node is using.
func (ms *Machines) WithStore(i int, dir string, use func(*storage.Store)) {
	ms.t.Helper()
	ms.OnDisk(i, func(disk vfs.FS) {
		store, err := storage.Open(storage.Options{Dir: dir, FS: disk, MemoryBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			ms.t.Fatal(err)
		}
		defer func() { _ = store.Close() }()
		use(store)
	})
}
