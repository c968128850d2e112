package keyspace

import (
	"bytes"
	"cmp"
	"testing"

	"pgregory.net/rapid"
)

type place struct {
	tenant Tenant
	lane   Lane
	key    []byte
}

// Small alphabets make names and keys that are prefixes of each other common.
var (
	anyKey   = rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 'a', 0xfe, 0xff}), 0, 3)
	anyPlace = rapid.Custom(func(t *rapid.T) place {
		return place{
			tenant: Tenant(rapid.StringMatching(`[-az]{1,3}`).Draw(t, "tenant")),
			lane:   rapid.SampledFrom([]Lane{0, 1, 128, 255}).Draw(t, "lane"),
			key:    anyKey.Draw(t, "key"),
		}
	})
)

func (p place) address() Address { return Encode(p.tenant, p.lane, p.key) }

func TestAddressesSortByTenantThenLaneThenKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := anyPlace.Draw(t, "a"), anyPlace.Draw(t, "b")
		want := cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.lane, b.lane), bytes.Compare(a.key, b.key))
		if got := cmp.Compare(a.address(), b.address()); got != want {
			t.Fatalf("%s and %s compare as %d, want %d", a.address(), b.address(), got, want)
		}
	})
}

func TestAddressDecodesToWhatWasEncoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := anyPlace.Draw(t, "place")
		system := rapid.Bool().Draw(t, "system")
		if system {
			p.tenant = SystemTenant
		}
		a := p.address()
		if tenant, lane, key := a.Decode(); tenant != p.tenant || lane != p.lane || !bytes.Equal(key, p.key) || !a.Whole() {
			t.Fatalf("%v decodes to %q, %d, %q", p, tenant, lane, key)
		}
		if SystemRange.Contains(a) != system || UserRange.Contains(a) == system {
			t.Fatalf("%s is on the wrong side of the system range", a)
		}
	})
}

func TestRangesHoldJustWhatTheyName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, p, end := anyPlace.Draw(t, "from"), anyPlace.Draw(t, "place"), anyKey.Draw(t, "end")
		if rapid.Bool().Draw(t, "same lane") {
			p.tenant, p.lane = from.tenant, from.lane
		}
		want := func(r Range, holds bool) {
			if r.Contains(p.address()) != holds {
				t.Fatalf("%s holds %s: want %t", r, p.address(), holds)
			}
		}
		inLane := p.tenant == from.tenant && p.lane == from.lane
		want(TenantRange(from.tenant), p.tenant == from.tenant)
		want(KeyRange(from.tenant, from.lane, from.key, end), inLane && bytes.Compare(from.key, p.key) <= 0 && (len(end) == 0 || bytes.Compare(p.key, end) < 0))
		want(KeyRange(from.tenant, from.lane, from.key, PrefixEnd(from.key)), inLane && bytes.HasPrefix(p.key, from.key))
	})
}

func TestAddressEncodingIsFixed(t *testing.T) {
	if got := Encode("shop", 3, []byte("k")); got != "shop\x00\x03k" {
		t.Errorf("got %q, which data on disk and other clients do not match", string(got))
	}
}

func TestAddressIsShownWithoutControlBytes(t *testing.T) {
	if got, want := Encode("shop", 0, []byte("a\x1b[2J\n")).String(), `shop/"a\x1b[2J\n"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
