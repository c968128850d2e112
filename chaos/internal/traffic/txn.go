package traffic

import (
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

const (
	// txnEvery is the pace of each workload of transactions. It is slow, because a transaction across
	// partitions takes four log entries.
	txnEvery = 150 * time.Millisecond
	// A backup is checked against this many of the newest banks, sales and groups.
	newestKept = 6
)

// keysApart returns five keys with a name. Each lies beyond some of the places where partitions are split,
// and one lies in the range that is hot in a phase, where followers answer reads.
func keysApart(phase int, name string) []string {
	return []string{
		"apart/" + name, hotKey(phase|1, hotRangeKeys/4).Key + "/" + name, "register/55/" + name, "register/aa/" + name, "vault/" + name,
	}
}

func (t *Traffic) phase() int { return int(t.now() / hotPhase) }

// keySet is the keys of a bank, a sale or a group.
type keySet struct {
	workload     history.Workload
	tenant, name string
	keys         []string
}

func (t *Traffic) newKeySet(workload history.Workload, tenant string) keySet {
	name := fmt.Sprintf("%s-%06d", workload, t.serial.Add(1))
	return keySet{workload: workload, tenant: tenant, name: name, keys: shuffled(t.random, keysApart(t.phase(), name))}
}

func (s keySet) txn(calls ...history.Request) history.Request {
	return history.Request{Workload: s.workload, Kind: history.Txn, Tenant: s.tenant, Group: s.name, Calls: calls}
}

// reading returns a transaction that gets all the keys.
func (s keySet) reading() history.Request {
	txn := s.txn()
	for _, key := range s.keys {
		txn.Calls = append(txn.Calls, history.Request{Kind: history.Get, Key: key})
	}
	return txn
}

func lastOf[T any](list []T, count int) []T { return list[max(0, len(list)-count):] }
