package node

import (
	"crypto/rand"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

const identityRecord = "identity"

// identity is who the node is, as its disk has it.
type identity struct {
	store *storage.Store

	mu     sync.Mutex
	record *peerpb.Identity // replaced, never changed in place
}

// loadIdentity gives a new disk its token, before anyone is told of it.
func loadIdentity(store *storage.Store) (*identity, error) {
	id := &identity{store: store, record: new(peerpb.Identity)}
	if err := proto.Unmarshal(store.Local(identityRecord), id.record); err != nil {
		return nil, fmt.Errorf("the node's identity on disk is damaged: %w", err)
	}
	if id.record.GetToken() == "" {
		id.update(func(record *peerpb.Identity) { record.Token = rand.Text() })
	}
	return id, nil
}

func (id *identity) get() *peerpb.Identity {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.record
}

// update returns once the change is on disk.
func (id *identity) update(change func(*peerpb.Identity)) {
	id.mu.Lock()
	defer id.mu.Unlock()
	record := proto.CloneOf(id.record)
	change(record)
	data, err := proto.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("node: marshal identity %v: %v", record, err))
	}
	id.store.SetLocal(identityRecord, data)
	id.record = record
}
