package integration

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

// With one writer of rising numbers, reads that follow each other are linearizable
// if they never fall, and lie between the last write done and the last one begun.
func TestReadsAlternateBetweenNodesDuringWritesAndTransfers(t *testing.T) {
	c := start(t, 4)
	c.put(0, 0)
	voters := c.voters()
	c.heat(voters[1])

	var begun, done, reads atomic.Int64
	defer c.keepOn(2*time.Millisecond, func() {
		number := begun.Add(1)
		c.put(int(number)%c.Size(), int(number))
		done.Store(number)
	})()
	var last int64
	defer c.keepOn(0, func() {
		via, low := int(reads.Add(1))%c.Size(), max(last, done.Load())
		got, err := c.tryGet(via, 0, testcluster.Timeout)
		if last = int64(got); err != nil || last < low || last > begun.Load() {
			t.Errorf("node index %d returned %d, %v; want %d to %d", via, got, err, low, begun.Load())
		}
	})()
	for turn := range 6 {
		c.lead(voters[(turn+1)%len(voters)])
		readsBefore, doneBefore := reads.Load(), done.Load()
		c.Eventually("reads and writes go on", func() bool { return reads.Load() > readsBefore+50 && done.Load() > doneBefore+10 })
	}
}

func TestFollowerThatIsFarBehindForwards(t *testing.T) {
	const staleness = 100 * time.Millisecond
	var stuck atomic.Int64 // the node's index plus one
	var stalled atomic.Bool
	unstuck := make(chan struct{})
	defer close(unstuck)
	c := start(t, 3, testcluster.Configure(func(i int, config *node.Config) {
		config.Seams.Reached = func(point string) {
			if stuck.Load() == int64(i+1) && strings.HasPrefix(point, "apply/") {
				stalled.Store(true)
				<-unstuck
			}
		}
	}))
	c.put(0, 0)
	followers, controller := c.voters()[1:], c.Controller()
	follower := followers[slices.IndexFunc(followers, func(i int) bool { return i != controller })]
	c.heat(follower)
	c.want(follower, staleness, 0)

	stuck.Store(int64(follower + 1))
	c.put(controller, 1)
	c.Eventually("the follower has stopped applying", stalled.Load)
	// It never catches up, so an answer shows that it did not wait for that.
	for number := 2; number < 100; number++ {
		c.put(controller, number)
		if number%25 == 0 {
			time.Sleep(staleness)
			c.want(follower, staleness, number)
			c.want(follower, 0, number)
		}
	}
}

// cable is a client's network, which can be pulled.
type cable struct {
	mu     sync.Mutex
	pulled bool
	conns  []net.Conn
}

func (c *cable) dial(ctx context.Context, address string) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pulled {
		return nil, errors.New("the cable is pulled")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		c.conns = append(c.conns, conn)
	}
	return conn, err
}

func (c *cable) set(pulled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close()
	}
	c.pulled, c.conns = pulled, nil
}

func TestClientThatLosesItsConnectionKeepsTheStalenessBound(t *testing.T) {
	const staleness = time.Second
	c := start(t, 3)
	c.put(0, 1)
	c.heat(c.voters()[1])
	var network cable
	tenant := c.Client(client.WithDialOptions(grpc.WithContextDialer(network.dial))).Tenant("default")
	read := func(limit time.Duration) (client.Item, error) {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		return tenant.Get(ctx, key, client.MaxStaleness(staleness))
	}
	c.Eventually("the client answers from its cache, with its cable pulled", func() bool {
		network.set(false)
		_, _ = read(testcluster.Timeout)
		_, _ = read(testcluster.Timeout)
		network.set(true)
		_, err := read(50 * time.Millisecond)
		return err == nil
	})

	c.put(0, 2)
	changed := time.Now()
	for since := time.Duration(0); since < staleness*3/2; since = time.Since(changed) {
		if item, err := read(50 * time.Millisecond); err == nil && (since > staleness || item.Age < since) {
			t.Fatalf("%s after the change it returned %q with an age of %s", since, item.Value, item.Age)
		}
		time.Sleep(10 * time.Millisecond)
	}
	network.set(false)
	if item, err := read(testcluster.Timeout); err != nil || string(item.Value) != "2" {
		t.Errorf("connected again, it returned %q, %v", item.Value, err)
	}
}
