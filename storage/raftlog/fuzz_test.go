package raftlog

import (
	"bytes"
	"testing"

	"github.com/hashicorp/raft"
)

type stopped struct{ error }

// stops reports whether some work reports an error to the engine. Any other panic goes on.
func stops(work func()) (did bool) {
	defer func() {
		cause := recover()
		if _, did = cause.(stopped); !did && cause != nil {
			panic(cause)
		}
	}()
	work()
	return false
}

func FuzzStoredLogEntry(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x07\x00data"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\x05"))
	f.Add([]byte("short"))
	log := newCrashable(f).OpenLog(2, 1)
	log.engine.db.Must = func(err error) {
		if err != nil {
			panic(stopped{err})
		}
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		var entry *raft.Log
		if refused := stops(func() { entry = log.parse(1, stored) }); refused != (len(stored) < entryHeaderBytes) {
			t.Fatalf("%x is refused: %t", stored, refused)
		} else if refused {
			return
		}
		b := log.batchOf([]*raft.Log{entry})
		defer func() { check(t, b.Close()) }()
		reader := b.Reader()
		if _, _, again, _, err := reader.Next(); err != nil || !bytes.Equal(again, stored) {
			t.Errorf("%x is stored again as %x (%v)", stored, again, err)
		}
	})
}
