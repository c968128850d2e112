package raftlog

import (
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

// failer is a test or a run of a property.
type failer interface {
	Fatal(...any)
	Cleanup(func())
}

// crashable is an engine on a disk that can lose power.
type crashable struct {
	*Engine
	t    failer
	disk *vfs.MemFS
}

func newCrashable(t failer) *crashable {
	c := &crashable{t: t}
	c.open(vfs.NewCrashableMem())
	t.Cleanup(func() { check(t, c.db.Close()) })
	return c
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

func (c *crashable) open(disk *vfs.MemFS) {
	db, err := pebble.Open("", &pebble.Options{FS: disk, Logger: quietLogger{pebble.DefaultLogger}})
	check(c.t, err)
	c.Engine, c.disk = NewEngine(&engine.DB{DB: db, Must: func(err error) { check(c.t, err) }}), disk
}

// crash opens the engine again, without what was not synced.
func (c *crashable) crash() {
	left := c.disk.CrashClone(vfs.CrashCloneCfg{})
	check(c.t, c.db.Close())
	c.open(left)
}

func check(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}
