package quota

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	nodes      = 4
	writeBytes = 10 << 10
	limitBytes = 8 << 20
	margin     = nodes * (minAllowanceBytes + writeBytes)
)

// fleet is nodes that each lead one lane of the tenant "t". It has no controller.
type fleet [nodes]struct {
	*Quotas
	stored atomic.Int64
	// A node that is released answers without a report.
	counting, leaderless, stuck, released atomic.Bool
}

func newFleet(t *testing.T, limit Limit) *fleet {
	f := new(fleet)
	limit.Refusal = &pb.Result{Code: pb.Code_CODE_THROTTLED}
	for i := range f {
		start, end := keyspace.Encode("t", keyspace.Lane(i), nil), keyspace.Encode("t", keyspace.Lane(i+1), nil)
		if i == nodes-1 {
			end = keyspace.HomesOf("t").End
		}
		f[i].Quotas = New(Config{Node: keyspace.NodeID(i + 1), Peers: f, WaitingBytes: 1 << 20, Stored: func(*Account) []*peerpb.StoredRange {
			if f[i].leaderless.Load() {
				return nil
			}
			if f[i].counting.Load() {
				return []*peerpb.StoredRange{{Start: []byte(start), End: []byte(end), Counting: true}}
			}
			return []*peerpb.StoredRange{{Start: []byte(start), End: []byte(end), Bytes: f[i].stored.Load()}}
		}})
		f[i].Set(map[keyspace.Tenant]Limit{"t": limit})
	}
	var running sync.WaitGroup
	for i := range f {
		running.Go(func() { f[i].Run(t.Context()) })
	}
	t.Cleanup(running.Wait)
	return f
}

func (f *fleet) Live() []keyspace.NodeID { return []keyspace.NodeID{1, 2, 3, 4} }

func (f *fleet) Draw(ctx context.Context, node keyspace.NodeID, request *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	if f[node-1].stuck.Load() {
		<-ctx.Done()
		return nil, errors.New("no answer")
	}
	if f[node-1].released.Load() {
		return new(peerpb.DrawResponse), nil
	}
	defer time.Sleep(time.Duration(node) * time.Millisecond) // the answer is out of date when it arrives
	return &peerpb.DrawResponse{Storage: f[node-1].Report(request.StorageOf)}, nil
}

// write reports whether a node took a write. Like a client, it tries again if the node is busy.
func (f *fleet) write(i int) bool {
	for a, retry := f[i].Of("t"), make(chan bool, 1); ; {
		if refusal, waits := a.Reserve(Write{MaxBytes: writeBytes, Retry: func() { retry <- true }}); refusal.GetCode() == pb.Code_CODE_BUSY {
			time.Sleep(time.Second)
		} else if refusal != nil {
			return false
		} else if waits {
			<-retry
		} else {
			f[i].stored.Add(writeBytes)
			a.Settle(writeBytes, writeBytes)
			return true
		}
	}
}

// countFor has a node take some time to count its partition.
func (f *fleet) countFor(i int, d time.Duration) {
	f[i].counting.Store(true)
	time.AfterFunc(d, func() { f[i].counting.Store(false) })
}

// fill writes through the first so many nodes, as fast as they take it, until all refuse.
func (f *fleet) fill(t *testing.T, through int) {
	var writers sync.WaitGroup
	for i := range through {
		writers.Go(func() {
			for n := 0; n < 2*limitBytes/writeBytes && f.write(i); n++ {
			}
		})
	}
	writers.Wait()
	var total int64
	for i := range f {
		total += f[i].stored.Load()
	}
	if total < limitBytes || total > limitBytes+margin {
		t.Errorf("the tenant stores %d bytes under a limit of %d", total, limitBytes)
	}
}

func TestWritersStopWithinTheMargin(t *testing.T) {
	for name, story := range map[string]func(*testing.T, *fleet){
		"through one node":  func(t *testing.T, f *fleet) { f.fill(t, 1) },
		"through all nodes": func(t *testing.T, f *fleet) { f.fill(t, nodes) },
		"with allowances from long ago": func(t *testing.T, f *fleet) {
			for i := range f {
				f.write(i)
			}
			f.fill(t, 1)
			time.Sleep(time.Hour)
			f.fill(t, nodes)
		},
		"while a partition is not counted": func(t *testing.T, f *fleet) {
			f.countFor(0, time.Minute)
			f.fill(t, nodes)
		},
		"while most of a nearly full tenant is not counted": func(t *testing.T, f *fleet) {
			f[0].stored.Store(limitBytes - writeBytes)
			f.countFor(0, time.Minute)
			f.fill(t, nodes)
		},
		"while a partition that grew unseen is counted again": func(t *testing.T, f *fleet) {
			f.write(0)
			time.Sleep(time.Hour)
			f[3].stored.Store(limitBytes - 2*writeBytes)
			f.countFor(3, time.Minute)
			f.fill(t, 1)
		},
		"after growth that was removed unseen": func(t *testing.T, f *fleet) {
			f[1].Of("t").Settle(0, 2*limitBytes)
			f[3].leaderless.Store(true)
			f.fill(t, 1)
		},
		"while a node with data does not answer": func(t *testing.T, f *fleet) {
			f[3].stored.Store(limitBytes / 2)
			f.write(0)
			f.write(1)
			f[3].stuck.Store(true)
			f.fill(t, 2)
		},
		"again after deletes elsewhere": func(t *testing.T, f *fleet) {
			f.fill(t, nodes)
			f[3].Of("t").Settle(0, -f[3].stored.Swap(0))
			time.Sleep(fullTime)
			f.fill(t, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { story(t, newFleet(t, Limit{Bytes: limitBytes})) })
		})
	}
}

func TestKeysThatAReleasedLeaderRemovesMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, Limit{Bytes: limitBytes})
		f[3].released.Store(true)
		for n := range 3 * limitBytes / writeBytes {
			if !f.write(0) {
				t.Fatalf("write %d of a queue was refused with %d bytes stored", n, f[0].stored.Load())
			}
			if n%100 == 0 { // a split leaves the old keys to the released node, which removes them
				f[0].stored.Store(0)
			}
		}
		f.fill(t, 1)
	})
}

func TestATenantThatIsMarkedAsFullIsFoundToHaveRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, Limit{Bytes: limitBytes, MarkedFull: true})
		for _, stored := range []int64{limitBytes, limitBytes - 1} {
			f[2].stored.Store(stored)
			time.Sleep(3 * recheckInterval / 2)
			if room := f[0].Of("t").HasRoom(); room != (stored < limitBytes) {
				t.Errorf("with %d bytes, it has room: %t", stored, room)
			}
		}
	})
}

func TestWaitingWritesGoOnWhenTheLimitIsRemoved(t *testing.T) {
	q, retried := New(Config{WaitingBytes: 1 << 20}), false
	q.Set(map[keyspace.Tenant]Limit{"t": {Bytes: 1}})
	_, waits := q.Of("t").Reserve(Write{MaxBytes: 1, Retry: func() { retried = true }})
	if q.Set(nil); !waits || !retried || q.Any() {
		t.Errorf("the write waited: %t, and was tried again: %t", waits, retried)
	}
}

func TestATenantThatIsFarBelowItsLimitWritesWhileItIsCounted(t *testing.T) {
	const limitBytes, writes = 1 << 30, 100 << 20 / writeBytes
	for name, learnSize := range map[string]func(*fleet){
		"by the controller's count": func(f *fleet) { f[2].SetControllerCount(func(keyspace.Tenant) (int64, bool) { return 1 << 20, true }) },
		"by the last round":         func(f *fleet) { f.write(0) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, Limit{Bytes: limitBytes})
				learnSize(f)
				f.countFor(3, time.Minute)
				for n := range writes {
					if !f.write(0) || !f[3].counting.Load() {
						t.Fatalf("write %d was not taken before the count ended", n)
					}
				}
			})
		})
	}
}

func TestWaitingWritesAreBoundedByWeight(t *testing.T) {
	q, limits := New(Config{WaitingBytes: 8 << 20}), map[keyspace.Tenant]Limit{"a": {Bytes: 1}, "b": {Bytes: 1}, "c": {Bytes: 1}}
	for range 2 { // writes that stop waiting give their space back
		q.Set(limits)
		var waiting [3]int
		for i, tenant := range []keyspace.Tenant{"a", "b", "c"} {
			for range 100 {
				if _, waits := q.Of(tenant).Reserve(Write{MaxBytes: 1, WeightBytes: 1 << 20, Retry: func() {}}); waits {
					waiting[i]++
				}
			}
		}
		if q.Set(nil); waiting != [3]int{4, 4, 0} {
			t.Errorf("the tenants have %d writes of 1 MiB waiting", waiting)
		}
	}
}
