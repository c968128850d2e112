package storage

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// loadedStore is on the real disk, and has a record of 256 bytes at each address.
func loadedStore(b *testing.B, keys int) (*Store, []keyspace.Address) {
	s, err := Open(Options{Dir: b.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = s.Close() })
	addresses, batch := make([]keyspace.Address, keys), s.NewBatch()
	for i := range addresses {
		addresses[i] = keyspace.Encode("tenant", 0, fmt.Appendf(nil, "key/%08d", i))
		batch.Set(addresses[i], Record{Value: make([]byte, 256)})
	}
	batch.Commit(true)
	b.ReportAllocs()
	return s, addresses
}

func BenchmarkSet(b *testing.B) {
	s, addresses := loadedStore(b, 100_000)
	batch, record := s.NewBatch(), Record{Value: make([]byte, 256)}
	for i := 1; b.Loop(); i++ {
		if batch.Set(addresses[rand.IntN(len(addresses))], record); i%256 == 0 {
			batch.Commit(false)
		}
	}
}

func BenchmarkGet(b *testing.B) {
	s, addresses := loadedStore(b, 100_000)
	for b.Loop() {
		if _, found := s.Get(addresses[rand.IntN(len(addresses))]); !found {
			b.Fatal("a record is missing")
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	s, _ := loadedStore(b, 0)
	log, data := s.Logs().OpenLog(2, 1), make([]byte, 64<<10)
	b.SetBytes(int64(len(data)))
	for index := uint64(1); b.Loop(); index++ {
		if err := log.StoreLog(&raft.Log{Index: index, Term: 1, Data: data}); err != nil {
			b.Fatal(err)
		}
		if index%64 == 0 {
			log.Truncate(keyspace.Index(index))
		}
	}
}

// BenchmarkAppendTogether appends to several logs at once, as a follower does with one message from a peer.
func BenchmarkAppendTogether(b *testing.B) {
	for _, partitions := range []keyspace.PartitionID{1, 4} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			s, _ := loadedStore(b, 0)
			var appends sync.WaitGroup
			var logs []chan uint64
			for id := range partitions {
				log, indexes, data := s.Logs().OpenLog(id, 1), make(chan uint64, 1), make([]byte, 2<<10)
				defer close(indexes)
				logs = append(logs, indexes)
				go func() {
					for index := range indexes {
						_ = log.StoreLog(&raft.Log{Index: index, Term: 1, Data: data}) // it fails only by way of Fatal
						appends.Done()
					}
				}()
			}
			for index := uint64(1); b.Loop(); index++ {
				appends.Add(len(logs))
				for _, log := range logs {
					log <- index
				}
				appends.Wait()
			}
		})
	}
}
