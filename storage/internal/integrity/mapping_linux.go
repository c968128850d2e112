package integrity

import (
	"runtime/debug"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// mapping is a file that is mapped into memory, or nil. On Linux a store to it has the same effect as
// a write to the file: it outlasts the process at once, and a sync of the file makes it durable.
type mapping []byte

// mapFile returns nil if the file cannot be mapped.
func mapFile(file vfs.File, sizeBytes int) mapping {
	if file.Fd() == vfs.InvalidFd {
		return nil
	}
	mapped, _ := unix.Mmap(int(file.Fd()), 0, sizeBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return mapped
}

// store reports false if it could not write. The kernel signals a failing or full disk with a fault.
func (m mapping) store(p []byte, offset int64) (stored bool) {
	if m == nil {
		return false
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { stored = recover() == nil }()
	copy(m[offset:], p)
	return true
}

func (m mapping) close() error {
	if m == nil {
		return nil
	}
	return unix.Munmap(m)
}
