package storage

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestReclaimFreesTheFilesOfAClearedRange(t *testing.T) {
	s, err := Open(Options{Dir: "data", FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { s.must(s.Close()) }()
	const keys, valueBytes = 200, 10 << 10
	batch := s.NewBatch()
	for i := range keys {
		value := make([]byte, valueBytes)
		_, _ = rand.Read(value) // it never fails
		batch.Set(keyspace.Encode("gone", 0, fmt.Append(nil, i)), Record{Value: value, Version: 1})
	}
	kept := keyspace.Encode("kept", 0, []byte("k"))
	batch.Set(kept, Record{Version: 1})
	batch.Commit(false)
	s.must(s.data.Flush())
	batch.ClearRange(keyspace.HomesOf("gone"))
	batch.Commit(false)

	before := s.data.Metrics().Total().TablesSize
	s.Reclaim(t.Context(), keyspace.HomesOf("gone"))
	after := s.data.Metrics().Total().TablesSize
	if _, found := s.Get(kept); !found || before < keys*valueBytes || after > valueBytes {
		t.Errorf("the files went from %d to %d bytes; the other tenant's key is there: %t", before, after, found)
	}
}
