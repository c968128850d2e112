package datadir

import (
	"crypto/rand"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

const identityRecord = "identity"

// Identity is the stored record of who the node is. It is safe for concurrent use.
type Identity struct {
	store *storage.Store

	mu     sync.Mutex
	record *peerpb.Identity // replaced, never changed in place
}

// loadIdentity reads the record. A new disk gets its token here, so that the token is stored
// before any other node hears of it.
func loadIdentity(store *storage.Store) (*Identity, error) {
	id := &Identity{store: store, record: new(peerpb.Identity)}
	if err := proto.Unmarshal(store.Local(identityRecord), id.record); err != nil {
		return nil, fmt.Errorf("the node's identity on disk is damaged: %w", err)
	}
	if id.record.GetToken() == "" {
		id.Update(func(record *peerpb.Identity) { record.Token = rand.Text() })
	}
	return id, nil
}

// Get returns the record, which the caller must not change.
func (id *Identity) Get() *peerpb.Identity {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.record
}

// Update changes the record, and returns once the change is on disk.
func (id *Identity) Update(change func(*peerpb.Identity)) {
	id.mu.Lock()
	defer id.mu.Unlock()
	record := proto.CloneOf(id.record)
	change(record)
	data, err := proto.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("datadir: marshal identity %v: %v", record, err))
	}
	id.store.SetLocal(identityRecord, data)
	id.record = record
}
