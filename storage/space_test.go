package storage

import (
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/diskspace"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
)

// smallDisk refuses writes while its files, and what others have taken, fill it.
type smallDisk struct {
	vfs.FS
	files      *vfs.MemFS
	takenBytes atomic.Int64
}

const smallDiskBytes = 16 << 20

func newSmallDisk() *smallDisk {
	d := &smallDisk{files: vfs.NewMem()}
	d.FS = errorfs.Wrap(d.files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && d.freeBytes() == 0 {
			return syscall.ENOSPC
		}
		return nil
	}))
	return d
}

func (d *smallDisk) freeBytes() int64 {
	return max(0, smallDiskBytes-d.takenBytes.Load()-int64(files.Dir{FS: d.files, Path: "data"}.Bytes()))
}

func (d *smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: smallDiskBytes, AvailBytes: uint64(d.freeBytes())}, nil
}

func (d *smallDisk) ballast() int {
	names, _ := d.files.List("data/ballast")
	return len(names)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestDeletingFromAFullStoreMakesRoom(t *testing.T) {
	t.Parallel()
	s, err := Open(optionsOn(newSmallDisk()))
	check(t, err)
	defer func() { check(t, s.Close()) }()
	b, written := s.NewBatch(), 0
	for ; s.Space.Room() != Full; written++ {
		value := make([]byte, 32<<10)
		_, _ = rand.Read(value)
		b.Set(keyspace.Address(fmt.Sprintf("%06d", written)), Record{Value: value})
		b.Commit(true)
		s.Space.Measure()
	}
	for i := range written {
		b.Delete(keyspace.Address(fmt.Sprintf("%06d", i)))
	}
	b.Commit(true)
	await(t, "a quarter of the disk is free", func() bool {
		usage, _ := s.Space.Usage()
		return s.Space.Room() == Ample && usage.FreeBytes > smallDiskBytes/4
	})
}

func TestADiskFilledByOthersCostsBallastAndThenTime(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk()
	s, err := Open(optionsOn(disk))
	check(t, err)
	defer func() { check(t, s.Close()) }()

	disk.takenBytes.Add(disk.freeBytes())
	s.SetLocal("first", []byte("1"))
	if left := disk.ballast(); left == diskspace.BallastPieces || left == 0 {
		t.Errorf("%d pieces of ballast are left after one small write", left)
	}
	check(t, s.Close())
	disk.takenBytes.Add(disk.freeBytes())
	s, err = Open(optionsOn(disk))
	check(t, err)
	if s.Space.Room() != Full || string(s.Local("first")) != "1" {
		t.Errorf("after a restart the room is %d, and the record %q", s.Space.Room(), s.Local("first"))
	}

	disk.takenBytes.Store(smallDiskBytes)
	written := make(chan struct{})
	go func() {
		s.SetLocal("second", []byte("2"))
		close(written)
	}()
	await(t, "the ballast is gone", func() bool { return disk.ballast() == 0 })
	disk.takenBytes.Store(0)
	<-written
	await(t, "the ballast is back", func() bool { return disk.ballast() == diskspace.BallastPieces && s.Space.Room() == Ample })
}
