package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heatsink-kv/heatsink/chaos/internal/run"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/storage"
)

// simulated is run.Machines inside the test's process, where a kill is a power cut:
// whatever a node had not synced is lost, or with testcluster.TornWrites a part of it.
type simulated struct {
	*testcluster.Cluster
	held atomic.Pointer[hold]
	// skipSyncs makes every disk only pretend to sync.
	skipSyncs atomic.Bool

	mu        sync.Mutex
	failing   map[int][]errorfs.OpKind // until the node's next start
	failedAny bool
	// condemned has the nodes that took their store for damaged. They would be rebuilt from
	// their peers, so no other check would notice.
	condemned []run.Exit
}

type hold struct {
	point   string
	reached chan int
	release chan struct{}
}

func simulate(t *testing.T, nodes int, options ...testcluster.Option) *simulated {
	s := &simulated{failing: map[int][]errorfs.OpKind{}}
	s.Cluster = testcluster.Boot(t, nodes, append(options, testcluster.WrapFS(s.wrapFS), testcluster.Configure(s.configure))...)
	return s
}

func (s *simulated) Addresses() []string   { return s.Endpoints() }
func (s *simulated) Add() (int, error)     { return s.Cluster.Add(), nil }
func (s *simulated) Start(i int)           { s.Restart(i) }
func (s *simulated) Kill(machines ...int)  { s.Crash(machines...) }
func (s *simulated) Terminate(i int) error { s.Stop(i); return nil }
func (s *simulated) Wipe(i int) error      { s.Cluster.Wipe(i); return nil }

func (s *simulated) RESPAddress(i int) string {
	if n := s.Node(i); n != nil && s.Running(i) {
		return n.RESPAddress()
	}
	return ""
}

func (s *simulated) Exits() []run.Exit {
	var exits []run.Exit
	for i := range s.Size() {
		if n := s.Node(i); n != nil && n.Err() != nil {
			exits = append(exits, run.Exit{Machine: i, At: time.Now(), Detail: n.Err().Error()})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Fatals() > 0 && !s.failedAny {
		exits = append(exits, run.Exit{At: time.Now(), Detail: "a node gave up on a sound disk"})
	}
	return append(exits, s.condemned...)
}

func (s *simulated) Trap(point string, wait bool, machines ...int) (<-chan int, func()) {
	h := &hold{point: point, reached: make(chan int, 1), release: make(chan struct{})}
	if wait {
		s.held.Store(h)
		return h.reached, func() { s.held.Store(nil); close(h.release) }
	}
	trap := s.CrashAt(point, machines...)
	go func() {
		select {
		case <-trap.Fired():
			h.reached <- trap.Node()
		case <-h.release:
		}
	}()
	return h.reached, func() { trap.Cancel(); close(h.release) }
}

func (s *simulated) configure(i int, config *node.Config) {
	config.RESP = "127.0.0.1:0"
	config.Seams.CPUWait = nil // the promises must also hold while nodes find themselves short of CPU
	crash := config.Seams.Reached
	config.Seams.Reached = func(point string) {
		crash(point)
		if h := s.held.Load(); h != nil && h.point == point {
			select {
			case h.reached <- i:
			default:
			}
			<-h.release
		}
	}
}

func (s *simulated) FailDisk(ctx context.Context, i int, seed uint64) (string, error) {
	what, kinds := "writes fail", []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileWriteAt}
	if seed%2 == 1 {
		what, kinds = "syncs fail", []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData}
	}
	s.mu.Lock()
	s.failing[i], s.failedAny = kinds, true
	s.mu.Unlock()
	for s.Running(i) {
		if time.Sleep(10 * time.Millisecond); ctx.Err() != nil {
			return "", fmt.Errorf("the node runs on although its %s", what)
		}
	}
	return what, nil
}

func (s *simulated) wrapFS(i int, fs vfs.FS) vfs.FS {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.failing, i)
	return errorfs.Wrap(lyingFS{fs, &s.skipSyncs}, errorfs.InjectorFunc(func(op errorfs.Op) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if op.Kind == errorfs.OpCreate && strings.HasPrefix(fs.PathBase(op.Path), storage.DamageFile) {
			s.condemned = append(s.condemned, run.Exit{Machine: i, At: time.Now(), Detail: "it took its store for damaged"})
		}
		if slices.Contains(s.failing[i], op.Kind) {
			return errors.New("input/output error")
		}
		return nil
	}))
}

// lyingFS reports success for syncs that it skips.
type lyingFS struct {
	vfs.FS
	skip *atomic.Bool
}

func (l lyingFS) wrap(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return lyingFile{file, l.skip}, nil
}

func (l lyingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return l.wrap(l.FS.Create(name, category))
}

func (l lyingFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return l.wrap(l.FS.ReuseForWrite(old, name, category))
}

// The store notes what it has synced in a file that it opens this way. If those notes outlived
// the power cut, the nodes would see that their disks had lied, and serve nothing to check.
func (l lyingFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return l.wrap(l.FS.OpenReadWrite(name, category, options...))
}

func (l lyingFS) OpenDir(name string) (vfs.File, error) { return l.wrap(l.FS.OpenDir(name)) }

type lyingFile struct {
	vfs.File
	skip *atomic.Bool
}

func (l lyingFile) Sync() error {
	if l.skip.Load() {
		return nil
	}
	return l.File.Sync()
}

func (l lyingFile) SyncData() error { return l.Sync() }
