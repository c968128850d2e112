package grpcapi_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func scansMatchASortedMap(t *testing.T, f fixture) {
	// Every key of up to three of these bytes, but for a stretch that leaves a partition empty.
	alphabet, keys := []byte{0, 'a', 0xff}, []string{""}
	for i := 0; len(keys[i]) < 3; i++ {
		for _, b := range alphabet {
			keys = append(keys, keys[i]+string([]byte{b}))
		}
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return key == "" || strings.HasPrefix(key, "aa") })
	slices.Sort(keys)
	for _, key := range keys {
		f.put(t, key, "of "+key)
	}
	for _, neighbour := range []string{f.tenant[:len(f.tenant)-1], f.tenant + "-"} {
		must(t, f.kv.Put, &pb.PutRequest{Tenant: neighbour, Key: []byte("a")})
	}
	for _, key := range []string{"\x00\x00", "a", "aa", "ab", "\xff\xff\xff"} {
		f.Split(f.tenant, key)
	}

	bound := rapid.SliceOfN(rapid.SampledFrom(alphabet), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		r := &pb.ScanRequest{Tenant: f.tenant, Reverse: rapid.Bool().Draw(t, "reverse"), KeysOnly: rapid.Bool().Draw(t, "keys only"), Limit: rapid.Int32Range(0, 12).Draw(t, "limit")}
		if rapid.Bool().Draw(t, "by prefix") {
			r.Prefix = bound.Draw(t, "prefix")
		} else if r.Start, r.End = bound.Draw(t, "start"), bound.Draw(t, "end"); bytes.Compare(r.Start, r.End) > 0 && len(r.End) > 0 {
			r.Start, r.End = r.End, r.Start
		}
		wanted := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
			return !strings.HasPrefix(key, string(r.Prefix)) || key < string(r.Start) || len(r.End) > 0 && key >= string(r.End)
		})
		if r.Reverse {
			slices.Reverse(wanted)
		}
		var got []string
		for pages := 0; pages == 0 || r.PageToken != ""; pages++ {
			page, err := f.at(pages).kv.Scan(t.Context(), r)
			if err != nil || r.Limit > 0 && len(page.Items) > int(r.Limit) || pages > 2*len(keys) {
				t.Fatalf("page %d is %v, %v", pages, page, err)
			}
			for _, item := range page.Items {
				if got = append(got, string(item.Key)); r.KeysOnly && len(item.Value) > 0 || !r.KeysOnly && string(item.Value) != "of "+string(item.Key) {
					t.Fatalf("got the item %v", item)
				}
			}
			r.PageToken = page.NextPageToken
		}
		if !slices.Equal(got, wanted) {
			t.Fatalf("got %q, want %q", got, wanted)
		}
	})
}

func pageTokenSurvivesASplit(t *testing.T, f fixture) {
	key := func(last string) string { return string(long(4095)) + last } // as long as can be
	for _, last := range []string{"a", "b", "c"} {
		f.put(t, key(last), last)
	}
	r := &pb.ScanRequest{Tenant: f.tenant, Reverse: true, Limit: 1}
	r.PageToken = must(t, f.kv.Scan, r).NextPageToken
	f.Split(f.tenant, key("b"))
	r.Limit = 0
	if got := must(t, f.at(1).kv.Scan, r).Items; len(got) != 2 || string(got[0].Value) != "b" || string(got[1].Value) != "a" {
		t.Errorf("the scan went on with %d items, want b and a", len(got))
	}
	for _, other := range []*pb.ScanRequest{{Tenant: f.tenant}, {Reverse: true}, {Tenant: f.tenant, Reverse: true, Prefix: long(1)}} {
		other.PageToken = r.PageToken
		wantInvalid(t, errorOf(f.kv.Scan(t.Context(), other)), "page_token")
	}
}
