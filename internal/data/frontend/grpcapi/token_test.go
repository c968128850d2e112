package grpcapi

import (
	"bytes"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// FuzzPageToken checks that no token leads a scan out of its range, and that the token for
// any key of the range leads back to that key.
func FuzzPageToken(f *testing.F) {
	for _, reverse := range []bool{false, true} {
		whole, _ := scanOf(&pb.ScanRequest{Start: []byte("a"), End: []byte("z"), Reverse: reverse})
		for _, key := range []string{"a", "m\x00", "z", "zz"} {
			f.Add([]byte("a"), []byte("z"), reverse, []byte(key), whole.Token(whole.Resume([]byte(key))))
		}
		f.Add([]byte{}, []byte{}, reverse, []byte{0}, "not a token")
	}
	f.Fuzz(func(t *testing.T, start, end []byte, reverse bool, key []byte, token string) {
		whole, err := scanOf(&pb.ScanRequest{Start: start, End: end, Reverse: reverse})
		if err != nil {
			return
		}
		inside := func(key []byte) bool {
			return bytes.Compare(key, start) >= 0 && (len(end) == 0 || len(key) > 0 && bytes.Compare(key, end) <= 0)
		}
		if rest, err := whole.AtToken(token); err == nil && token != "" && (rest.Tenant != whole.Tenant || !reverse && !inside(rest.Start) || reverse && !inside(rest.End)) {
			t.Fatalf("token %q takes %+v to %+v", token, whole, rest)
		}
		want := whole.Resume(key)
		rest, err := whole.AtToken(whole.Token(want))
		if good := len(key) > 0 && len(key) <= operation.MaxKeyBytes+1 && inside(key); good != (err == nil) {
			t.Fatalf("the token for %q in %+v gives %v", key, whole, err)
		}
		if err == nil && (!bytes.Equal(rest.Start, want.Start) || !bytes.Equal(rest.End, want.End)) {
			t.Fatalf("the token for %+v leads to %+v", want, rest)
		}
	})
}
