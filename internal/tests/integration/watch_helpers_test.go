package integration

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// mirror is the copy that a plain gRPC client keeps. It fails the test if a key goes back.
type mirror struct {
	cluster
	request *pb.WatchRequest
	stream  pb.KV_WatchClient
	hangUp  context.CancelFunc

	values map[string]string
	// versions has the highest that each key has been shown with, also if it has been deleted since.
	versions map[string]uint64
	events   []*pb.WatchEvent
	resets   int
}

// watch returns a mirror that has been synced once.
func (c cluster) watch(via int, request *pb.WatchRequest) *mirror {
	c.t.Helper()
	m := &mirror{cluster: c, request: request, values: map[string]string{}, versions: map[string]uint64{}}
	m.resume(via)
	m.awaitSynced()
	return m
}

// resume opens a new stream from the last cursor.
func (m *mirror) resume(via int) {
	m.t.Helper()
	if m.hangUp != nil {
		m.hangUp()
	}
	ctx, cancel := context.WithTimeout(m.t.Context(), 2*testcluster.Timeout)
	m.t.Cleanup(cancel)
	stream, err := pb.NewKVClient(m.Conn(via)).Watch(ctx, proto.CloneOf(m.request))
	m.must(err)
	m.stream, m.hangUp = stream, cancel
}

func (m *mirror) receive() (*pb.WatchResponse, error) {
	response, err := m.stream.Recv()
	if err != nil {
		return nil, err
	}
	if m.request.Cursor = response.Cursor; response.Reset_ {
		m.resets++
		clear(m.values)
	}
	for _, e := range response.Events {
		key := string(e.Key)
		if m.events = append(m.events, e); e.Deleted {
			delete(m.values, key)
			continue
		}
		if e.Version < m.versions[key] {
			m.t.Errorf("key %q went back from version %d to %d", key, m.versions[key], e.Version)
		}
		m.values[key], m.versions[key] = string(e.Value), e.Version
	}
	return response, nil
}

func (m *mirror) readUntil(what string, holds func(*pb.WatchResponse) bool) {
	m.t.Helper()
	for {
		if response, err := m.receive(); err != nil {
			m.t.Fatalf("the watch ended before %s: %v", what, err)
		} else if holds(response) {
			return
		}
	}
}

func (m *mirror) awaitSynced() {
	m.t.Helper()
	m.readUntil("it was synced", (*pb.WatchResponse).GetSynced)
}

// await reads until the copy is as wanted.
func (m *mirror) await(want map[string]string) {
	m.t.Helper()
	if !maps.Equal(m.values, want) {
		m.readUntil(fmt.Sprintf("it had %.200v", want), func(*pb.WatchResponse) bool { return maps.Equal(m.values, want) })
	}
}

func (m *mirror) want(want map[string]string, resets int) {
	m.t.Helper()
	if !maps.Equal(m.values, want) || m.resets != resets {
		m.t.Fatalf("after %d resets, the copy has %d keys: %.500s\nwant %d resets and %d keys: %.500s", m.resets, len(m.values), fmt.Sprint(m.values), resets, len(want), fmt.Sprint(want))
	}
}

// contents returns what a scan finds.
func (c cluster) contents(tenant client.Tenant, options ...client.ScanOption) map[string]string {
	c.t.Helper()
	found := map[string]string{}
	for _, item := range c.scan(tenant, options...) {
		found[item.Key] = string(item.Value)
	}
	return found
}

func (c cluster) putAll(tenant client.Tenant, values map[string]string) {
	c.t.Helper()
	var puts sync.WaitGroup
	slots := make(chan struct{}, 256)
	for key, value := range values {
		slots <- struct{}{}
		puts.Go(func() {
			defer func() { <-slots }()
			if _, err := tenant.Put(c.t.Context(), key, []byte(value)); err != nil {
				c.t.Errorf("put %.40q: %v", key, err)
			}
		})
	}
	puts.Wait()
}

func (c cluster) remove(tenant client.Tenant, key string) {
	c.t.Helper()
	_, err := tenant.Delete(c.t.Context(), key)
	c.must(err)
}

// numbered returns count keys with a prefix, which all have one value.
func numbered(prefix string, count int, value string) map[string]string {
	values := map[string]string{}
	for i := range count {
		values[fmt.Sprintf("%s%05d", prefix, i)] = value
	}
	return values
}
