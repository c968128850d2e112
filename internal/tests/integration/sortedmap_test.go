package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var seed = flag.Uint64("seed", rand.Uint64(), "of the tests that draw their steps")

const modelTenant = "model"

func TestABucketedTenantIsASortedMap(t *testing.T) {
	t.Parallel()
	sequence := func(first, step int) func(*model) {
		return func(m *model) {
			m.span = m.bucket(modelTenant, func(n int) { m.put(m.fresh, fmt.Sprintf("log/%06d", first+n*step)) })
		}
	}
	hashed := func(shardBy string) func(*model) {
		return func(m *model) {
			m.createHashed(modelTenant, shardBy)
			m.Eventually("the span is listed", func() bool { return len(m.spans(modelTenant)) > 0 })
			m.span = m.spans(modelTenant)[0]
		}
	}
	for name, test := range map[string]struct {
		before []string
		bucket func(*model)
	}{
		"rising":         {[]string{"a", "log", "log/", "log/~", "log0", "z/1", "z/2"}, sequence(300_000, 3)},
		"falling":        {[]string{"a/1", "a/2", "log", "log0", "z"}, sequence(700_000, -3)},
		"hash":           {nil, hashed("")},
		"hash, shard-by": {nil, hashed("/")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Logf("-seed %d", *seed)
			m := newModel(startAdaptive(t, 3))
			for _, key := range test.before {
				m.put(m.fresh, key)
			}
			if len(test.before) > 0 {
				m.beginEarlyScans()
			}
			oldMaps := make([]client.Tenant, 8)
			for i := range oldMaps {
				oldMaps[i] = m.Client().Tenant(modelTenant)
			}
			test.bucket(m)
			m.Set("adaptive", "off")
			for range 150 {
				m.put(m.fresh, m.anyKey())
			}
			for i, tenant := range oldMaps {
				m.meetSpan(tenant, i)
			}
			for step := range 400 {
				if m.step(pickOne(m.random, append(oldMaps[:2:2], m.fresh))); step%50 == 0 {
					m.rearrange()
				}
			}
			for len(m.cursors) > 0 {
				m.advance(0)
			}
			m.wantScan(m.fresh, bounds{}, 0)
			m.Verify()
		})
	}
}

func pickOne[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// model is a tenant beside a plain map. It makes one call at a time, so the two must
// always agree, but for the scans that it leaves open between calls.
type model struct {
	cluster
	random *rand.Rand
	fresh  client.Tenant
	span   *pb.SpanStatus

	values   map[string]string
	versions map[string]client.Version // the last of each key, deleted or not
	writes   int
	cursors  []*cursor
}

func newModel(c cluster) *model {
	return &model{
		cluster: c, random: rand.New(rand.NewPCG(*seed, 0)), fresh: c.Client().Tenant(modelTenant),
		values: map[string]string{}, versions: map[string]client.Version{},
	}
}

type bounds struct {
	start, end string
	reverse    bool
}

func (b bounds) options() []client.ScanOption {
	options := []client.ScanOption{client.Start(b.start), client.End(b.end)}
	if b.reverse {
		options = append(options, client.Reverse())
	}
	return options
}

func (b bounds) holds(key string) bool { return key >= b.start && (b.end == "" || key < b.end) }

func (m *model) keysIn(b bounds) []string {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(m.values)), func(key string) bool { return !b.holds(key) })
	if b.reverse {
		slices.Reverse(keys)
	}
	return keys
}

// anyKey favours the span's edges, and keys that are prefixes or neighbours of others.
func (m *model) anyKey() string {
	near := []string{
		string(m.span.GetStart()), string(m.span.GetEnd()), fmt.Sprintf("log/%06d", m.random.IntN(1_000_000)), fmt.Sprintf("log/%06d", m.random.IntN(1_000_000)),
		fmt.Sprintf("%c/%d", 'a'+m.random.IntN(26), m.random.IntN(20)), "\x00", "\xff",
	}
	if len(m.values) > 0 {
		near = append(near, pickOne(m.random, m.keysIn(bounds{})))
	}
	key := pickOne(m.random, near)
	if key != "" && m.random.IntN(4) == 0 {
		key = key[:len(key)-1]
	}
	if key += pickOne(m.random, []string{"", "", "", "\x00", "\xff", "/", "0"}); key == "" {
		return m.anyKey()
	}
	return key
}

func (m *model) anyBounds() bounds {
	b := bounds{start: m.anyKey(), end: m.anyKey(), reverse: m.random.IntN(2) == 0}
	b.start, b.end = min(b.start, b.end), max(b.start, b.end)
	switch draw := m.random.IntN(6); {
	case draw == 0:
		b.start = ""
	case draw == 1 || b.start == b.end:
		b.end = ""
	case draw == 2:
		b.start = b.start[:min(len(b.start), 1+m.random.IntN(5))]
		b.end = string(keyspace.PrefixEnd([]byte(b.start)))
	}
	return b
}

func (m *model) step(tenant client.Tenant) {
	switch draw := m.random.IntN(100); {
	case draw < 25:
		m.put(tenant, m.anyKey())
	case draw < 35:
		m.delete(tenant, m.anyKey())
	case draw < 50:
		m.wantKey(tenant, m.anyKey())
	case draw < 65:
		m.wantScan(tenant, m.anyBounds(), pickOne(m.random, []int{0, 1, 2, 20}))
	case draw < 70 || len(m.cursors) == 0:
		m.begin(m.anyBounds(), m.random.IntN(3) > 0)
	default:
		m.advance(m.random.IntN(len(m.cursors)))
	}
}

// meetSpan makes the first call of a client whose map is from before the bucketing.
func (m *model) meetSpan(tenant client.Tenant, turn int) {
	inside := bounds{start: string(m.span.GetStart()), end: string(m.span.GetEnd())}
	switch key := pickOne(m.random, m.keysIn(inside)); turn % 8 {
	case 0:
		m.wantKey(tenant, key)
	case 1:
		m.put(tenant, key)
	case 2:
		m.delete(tenant, key)
	case 3, 4:
		m.wantScan(tenant, bounds{reverse: turn%2 == 0}, 0)
	case 5, 6:
		inside.reverse = turn%2 == 0
		m.wantScan(tenant, inside, 5)
	default:
		m.wantScan(tenant, bounds{start: key, end: key + "\x00"}, 0)
	}
}

// put names the version that it replaces, which fails if it goes to the wrong lane.
func (m *model) put(tenant client.Tenant, key string) {
	var replaces client.Version
	if _, exists := m.values[key]; exists {
		replaces = m.versions[key]
	}
	m.writes++
	value := fmt.Sprint(m.writes)
	version, err := tenant.Put(m.t.Context(), key, []byte(value), client.IfVersion(replaces))
	if err != nil || version <= m.versions[key] {
		m.t.Fatalf("a put of %q after version %d gives %d, %v", key, m.versions[key], version, err)
	}
	m.values[key], m.versions[key] = value, version
	for _, c := range m.cursors {
		c.allowed[pair{key, value}] = true
	}
}

func (m *model) delete(tenant client.Tenant, key string) {
	_, exists := m.values[key]
	if deleted, err := tenant.Delete(m.t.Context(), key); err != nil || deleted != exists {
		m.t.Fatalf("a delete of %q gives %t, %v", key, deleted, err)
	}
	delete(m.values, key)
	for _, c := range m.cursors {
		delete(c.owed, key)
	}
}

func (m *model) wantKey(tenant client.Tenant, key string) {
	item, err := tenant.Get(m.t.Context(), key)
	if value, exists := m.values[key]; exists && (err != nil || string(item.Value) != value) || !exists && !errors.Is(err, client.ErrNotFound) {
		m.t.Fatalf("%q is %q, %v; want %q", key, item.Value, err, value)
	}
}

func (m *model) wantScan(tenant client.Tenant, b bounds, limit int) {
	want := m.keysIn(b)
	if limit > 0 {
		want = want[:min(limit, len(want))]
	}
	var got []string
	for _, item := range m.scan(tenant, append(b.options(), client.Limit(limit))...) {
		if got = append(got, item.Key); string(item.Value) != m.values[item.Key] || item.Version != m.versions[item.Key] {
			m.t.Fatalf("a scan has %+v; want %q at version %d", item, m.values[item.Key], m.versions[item.Key])
		}
	}
	if !slices.Equal(got, want) {
		m.t.Fatalf("with span %s, a scan of %+q with limit %d has\n%q; want\n%q", m.span.GetText(), []string{b.start, b.end}, limit, got, want)
	}
}

// rearrange splits inside the span's own range or a lane, and then merges some pair.
func (m *model) rearrange() {
	m.splitLane(modelTenant, 0, m.anyKey())
	m.splitLane(modelTenant, keyspace.Lane(1+m.random.IntN(int(m.span.GetLanes()))), m.anyKey())
	m.insist("merge", func(ctx context.Context, admin pb.AdminClient) error {
		all := m.Partitions()
		left := pickOne(m.random, all[:max(1, len(all)-1)])
		return testcluster.Finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: left.GetId()}))
	})
}

type pair struct{ key, value string }

// cursor is a scan that is read piece by piece, while other things happen.
type cursor struct {
	bounds
	next func() (page []pair, more bool)
	last string
	// owed are the keys that have existed throughout and are still to come; allowed is
	// all that any key has held meanwhile.
	owed    map[string]bool
	allowed map[pair]bool
}

// beginEarlyScans leaves scans of each kind under way, short of where the span will be.
func (m *model) beginEarlyScans() {
	const overAPage = 130 // of the Go client
	for _, n := range m.random.Perm(overAPage) {
		m.put(m.fresh, fmt.Sprint("b/", n))
		m.put(m.fresh, fmt.Sprint("y/", n))
	}
	for kind := range 4 {
		m.begin(bounds{reverse: kind%2 == 0}, kind < 2)
		m.advance(len(m.cursors) - 1)
	}
}

func (m *model) begin(b bounds, byPageToken bool) {
	c := &cursor{bounds: b, owed: map[string]bool{}, allowed: map[pair]bool{}}
	for _, key := range m.keysIn(b) {
		c.owed[key], c.allowed[pair{key, m.values[key]}] = true, true
	}
	if c.next = m.pages(b); !byPageToken {
		c.next = m.items(b)
	}
	m.cursors = append(m.cursors, c)
}

// pieceSize is 1 at first, so that a scan is left open, and then mostly small.
func (m *model) pieceSize(first bool) int {
	if first {
		return 1
	}
	return pickOne(m.random, []int{1, 2, 7, 40, 150})
}

// pages reads each page through any node or the Go client, which take each other's tokens.
func (m *model) pages(b bounds) func() ([]pair, bool) {
	request := &pb.ScanRequest{Tenant: modelTenant, Start: []byte(b.start), End: []byte(b.end), Reverse: b.reverse}
	return func() (page []pair, more bool) {
		request.Limit = int32(m.pieceSize(request.GetPageToken() == ""))
		if m.random.IntN(2) == 0 {
			return m.clientPage(b, request)
		}
		reply, err := pb.NewKVClient(m.Conn(m.random.IntN(m.Size()))).Scan(m.t.Context(), request)
		if err != nil || len(reply.GetItems()) > int(request.GetLimit()) {
			m.t.Fatalf("%v gives %d items, %v", request, len(reply.GetItems()), err)
		}
		for _, item := range reply.GetItems() {
			page = append(page, pair{string(item.GetKey()), string(item.GetValue())})
		}
		request.PageToken = reply.GetNextPageToken()
		return page, request.GetPageToken() != ""
	}
}

// clientPage reads a request's page with the Go client, and moves the request on.
func (m *model) clientPage(b bounds, request *pb.ScanRequest) (pairs []pair, more bool) {
	limit := int(request.GetLimit())
	page, err := m.fresh.ScanPage(m.t.Context(), client.PageToken(request.GetPageToken()), append(b.options(), client.Limit(limit))...)
	if err != nil || len(page.Items) > limit || page.Next != "" && len(page.Items) < limit {
		m.t.Fatalf("%v gives the Go client %d items, %v", request, len(page.Items), err)
	}
	for _, item := range page.Items {
		pairs = append(pairs, pair{item.Key, string(item.Value)})
	}
	request.PageToken = string(page.Next)
	return pairs, page.Next != ""
}

func (m *model) items(b bounds) func() ([]pair, bool) {
	next, stop := iter.Pull2(m.fresh.Scan(m.t.Context(), b.options()...))
	m.t.Cleanup(stop)
	first := true
	return func() (page []pair, more bool) {
		for range m.pieceSize(first) {
			item, err, ok := next()
			if m.must(err); !ok {
				return page, false
			}
			page, first = append(page, pair{item.Key, string(item.Value)}), false
		}
		return page, true
	}
}

func (m *model) advance(i int) {
	c := m.cursors[i]
	page, more := c.next()
	for _, p := range page {
		if inOrder := c.last == "" || p.key != c.last && p.key < c.last == c.reverse; !inOrder || !c.holds(p.key) || !c.allowed[p] {
			m.t.Fatalf("with span %s, an open scan of %+v has %q after %q", m.span.GetText(), c.bounds, p, c.last)
		}
		c.last = p.key
		delete(c.owed, p.key)
	}
	if more {
		return
	}
	if len(c.owed) > 0 {
		m.t.Fatalf("with span %s, an open scan of %+v ended without %q", m.span.GetText(), c.bounds, slices.Sorted(maps.Keys(c.owed)))
	}
	m.cursors = slices.Delete(m.cursors, i, i+1)
}
