package keyspace

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Addresses come from clients, peers and disks, so any bytes at all may be decoded.
func FuzzDecodeAddress(f *testing.F) {
	for _, seed := range []Address{"", "\x00", "\x01", "\xff", "shop", "shop\x00", "shop\x01", "shop\x00\x00", "shop\x00\x83k\x00\xff", "\x00\x00node"} {
		f.Add(string(seed))
	}
	f.Fuzz(func(t *testing.T, text string) {
		a := Address(text)
		tenant, lane, key := a.Decode()
		if shown := a.String(); shown == "" || lane != a.Lane() {
			t.Fatalf("%q is shown as %q, and is in lane %d or %d", text, shown, lane, a.Lane())
		}
		switch {
		case !a.Whole():
			if lane != 0 || key != nil {
				t.Fatalf("the bound %q has lane %d and key %q", text, lane, key)
			}
		case strings.HasPrefix(text, string(SystemTenant)+"\x00"): // Encode never spells this name out
		case Encode(tenant, lane, key) != a || tenant != a.Tenant() || !TenantRange(tenant).Contains(a):
			t.Fatalf("%q decodes to %q, %d, %q", text, tenant, lane, key)
		}
	})
}

func FuzzAddressOrder(f *testing.F) {
	f.Add("shop", uint8(0), []byte("a"), "shop", uint8(0), []byte("a\x00"))
	f.Add("shop", uint8(255), []byte("\xff"), "shop-b", uint8(0), []byte{})
	f.Add("shop", uint8(255), []byte("\xff"), "shop", uint8(255), []byte("\xff\xff"))
	f.Fuzz(func(t *testing.T, tenantA string, laneA uint8, keyA []byte, tenantB string, laneB uint8, keyB []byte) {
		a, b := place{Tenant(tenantA), Lane(laneA), keyA}, place{Tenant(tenantB), Lane(laneB), keyB}
		if a.tenant == "" || b.tenant == "" || a.tenant == SystemTenant || b.tenant == SystemTenant || strings.Contains(tenantA+tenantB, "\x00") {
			t.Skip("no client can name such a tenant")
		}
		want := cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.lane, b.lane), bytes.Compare(a.key, b.key))
		if got := cmp.Compare(a.address(), b.address()); got != want {
			t.Fatalf("%s and %s compare as %d, want %d", a.address(), b.address(), got, want)
		}
		if TenantRange(a.tenant).Contains(b.address()) != (a.tenant == b.tenant) {
			t.Fatalf("the range of %q is wrong about %s", a.tenant, b.address())
		}
		prefixed := a.tenant == b.tenant && a.lane == b.lane && bytes.HasPrefix(b.key, a.key)
		if r := KeyRange(a.tenant, a.lane, a.key, PrefixEnd(a.key)); r.Contains(b.address()) != prefixed {
			t.Fatalf("%s is wrong about %s", r, b.address())
		}
	})
}

// A scan reads only the lanes that LanesOf names, so it would miss a key in any other.
func FuzzLanesOfAScan(f *testing.F) {
	f.Add(uint8(6), "", []byte("a"), []byte("b"), []byte("c"))
	f.Add(uint8(6), "/", []byte("user7/"), []byte("user7/cart"), []byte("user70"))
	f.Add(uint8(126), "/", []byte("user7/"), []byte("user8/cart"), []byte{})
	f.Add(uint8(6), "\xff", []byte("\xff"), []byte("\xff\xff"), []byte{})
	f.Add(uint8(6), "aa", []byte("aaa"), []byte("aaab"), []byte("ab"))
	f.Fuzz(func(t *testing.T, lanes uint8, shardBy string, start, key, end []byte) {
		span := Span{Lanes: 1 + int(lanes)%MaxLanes, ShardBy: shardBy}
		lane := span.Lane(key)
		if lane == 0 || int(lane) > span.Lanes || lane.IsStripe() {
			t.Fatalf("%q is in lane %d of %d", key, lane, span.Lanes)
		}
		scanned := bytes.Compare(start, key) <= 0 && (len(end) == 0 || bytes.Compare(key, end) < 0)
		if read := span.LanesOf(start, end); scanned && !slices.Contains(read, lane) {
			t.Fatalf("%q is in lane %d, but a scan of [%q, %q) reads %v", key, lane, start, end, read)
		}
	})
}

func FuzzRoute(f *testing.F) {
	route := Route{Leader: 2, Term: 3, Descriptor: Descriptor{
		ID: 4, Range: UserRange, Epoch: 5, Replicas: []Replica{{Node: 2, ID: 1}, {Node: 3, ID: 2, Learner: true}},
		Spans: Spans{{Range: KeyRange("shop", 0, []byte("order/"), nil), Lanes: 6, ShardBy: "/", VersionFloor: 9}},
	}}
	for _, seed := range []*pb.Route{route.Proto(), {}, {Partition: &pb.Descriptor{Spans: []*pb.Span{{}, {Lanes: 1 << 31}}}}} {
		encoded, err := seed.MarshalVT()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(encoded, "shop\x00\x00order/7")
	}
	f.Fuzz(func(t *testing.T, encoded []byte, address string) {
		var message pb.Route
		if message.UnmarshalVT(encoded) != nil {
			return
		}
		route := RouteFrom(&message)
		if again := RouteFrom(route.Proto()); !reflect.DeepEqual(again, route) {
			t.Fatalf("%+v comes back as %+v", route, again)
		}
		for _, span := range route.Spans {
			if lane := span.Lane([]byte(address)); lane == 0 || lane.IsStripe() {
				t.Fatalf("%+v puts a key in lane %d", span, lane)
			}
		}
		at := Position{Address: Address(address)}
		if span := route.Spans.Find(at); span != nil && !span.Holds(at) {
			t.Fatalf("%s is found in %s", at.Address, span.Range)
		}
	})
}
