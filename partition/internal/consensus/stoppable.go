package consensus

import (
	"sync"

	"github.com/hashicorp/raft"
)

// stoppableLog is the log that raft is given. A raft leader has a goroutine that reads the oldest
// entry every ten seconds, for a metric, and Shutdown does not wait for it. Such a read would
// panic if it came after the store was closed.
type stoppableLog struct {
	*logStore

	reading sync.RWMutex // shared by reads, and taken alone by stop
	stopped bool
}

func (l *stoppableLog) GetLog(index uint64, entry *raft.Log) error {
	l.reading.RLock()
	defer l.reading.RUnlock()
	if l.stopped {
		return raft.ErrLogNotFound
	}
	return l.logStore.GetLog(index, entry)
}

// stop waits for the reads under way, and keeps later ones from the store.
func (l *stoppableLog) stop() {
	l.reading.Lock()
	defer l.reading.Unlock()
	l.stopped = true
}
