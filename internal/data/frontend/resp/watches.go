package resp

import (
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// watchedKeyBytes is what a watched key takes beyond its length.
const watchedKeyBytes = 128

var errWatchedElsewhere = wire.Error("ERR the watched keys are in another database, and a transaction can use only one")

// watches is the keys that a connection has named in WATCH, with the versions and expiries that EXEC requires.
type watches struct {
	cluster *admitted
	session *session
	memory  *holdings

	keys map[string]*peerpb.WatchedKey
	// tenant is that of the keys.
	tenant keyspace.Tenant
	// failed means that some keys could not be read. A client that has not waited for the reply to its WATCH
	// must not go on unguarded.
	failed bool
}

// add takes over a list of keys. Those that are watched already keep their versions.
func (w *watches) add(keys [][]byte) (refusal wire.Reply) {
	refusal = w.read(slices.DeleteFunc(keys, func(key []byte) bool { return w.keys[string(key)] != nil && !w.elsewhere() }))
	w.failed = w.failed || refusal.Failed()
	return refusal
}

func (w *watches) read(keys [][]byte) (refusal wire.Reply) {
	switch refusal = command.CheckKeys(keys); {
	case refusal.Failed(), len(keys) == 0:
		return refusal
	case w.elsewhere():
		return errWatchedElsewhere
	case len(w.keys)+len(keys) > view.MaxKeys:
		return readError(view.ErrTooManyKeys)
	case !w.memory.fit(len(keys) * watchedKeyBytes):
		return errNoRoom
	}
	records, err := w.cluster.store().Read(keys)
	if err != nil {
		return readError(err)
	}
	if w.keys == nil {
		w.keys, w.tenant = map[string]*peerpb.WatchedKey{}, w.session.tenant
	}
	for i, key := range keys {
		w.keys[string(key)] = &peerpb.WatchedKey{Key: key, Version: records[i].Version, ExpireTime: records[i].ExpireTime}
		w.memory.watchedBytes += watchedKeyBytes + 2*len(key)
	}
	return wire.OK
}

// elsewhere reports whether the session has left the tenant of the watched keys.
func (w *watches) elsewhere() bool { return len(w.keys) > 0 && w.tenant != w.session.tenant }

func (w *watches) all() []*peerpb.WatchedKey { return slices.Collect(maps.Values(w.keys)) }

func (w *watches) reset() { w.keys, w.failed, w.memory.watchedBytes = nil, false, 0 }
