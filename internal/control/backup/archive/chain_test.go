package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// store is a model of a cluster, which serves backups.
type store struct {
	pb.AdminClient
	id      string
	tenants map[string]*storedTenant
	// pageRecords stands for the partitions, which decide where pages end.
	pageRecords int
	// failures has an entry for each of the next backups, which ends it before its last part.
	failures []error
}

type storedTenant struct {
	spans   []*pb.BackupSpan
	records map[string]*pb.BackupRecord
}

func newStore() *store {
	return &store{id: "c", tenants: map[string]*storedTenant{}, pageRecords: 1000}
}

func (s *store) tenant(name string) *storedTenant {
	s.tenants[name] = cmp.Or(s.tenants[name], &storedTenant{records: map[string]*pb.BackupRecord{}})
	return s.tenants[name]
}

func (s *store) put(tenant, key, value string) *pb.BackupRecord {
	record := &pb.BackupRecord{Key: []byte(key), Value: []byte(value)}
	s.tenant(tenant).records[key] = record
	return record
}

func (s *store) parts() []*part {
	parts := []*part{header()}
	parts[0].GetHeader().ClusterId = s.id
	for _, name := range slices.Sorted(maps.Keys(s.tenants)) {
		described := &pb.BackupTenant{Name: name, Spans: s.tenants[name].spans}
		parts = append(parts, &part{Part: &pb.BackupResponse_Tenant{Tenant: described}})
		all := slices.SortedFunc(maps.Values(s.tenants[name].records), func(a, b *pb.BackupRecord) int {
			return cmp.Compare(positionOf(described, a.Key), positionOf(described, b.Key))
		})
		for page := range slices.Chunk(all, s.pageRecords) {
			parts = append(parts, records(page...))
		}
	}
	return ended(parts...)
}

func (s *store) Backup(context.Context, *pb.BackupRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[part], error) {
	stream := &partStream{parts: s.parts(), last: io.EOF}
	if len(s.failures) > 0 {
		stream.parts, stream.last, s.failures = stream.parts[:len(stream.parts)-1], s.failures[0], s.failures[1:]
	}
	return stream, nil
}

type partStream struct {
	grpc.ClientStream
	parts []*part
	last  error
}

func (s *partStream) Recv() (*part, error) {
	if len(s.parts) == 0 {
		return nil, s.last
	}
	next := s.parts[0]
	s.parts = s.parts[1:]
	return next, nil
}

// download takes a backup, which is incremental if there is a base.
func (s *store) download(base []byte, out io.Writer) (saved Saved, err error) {
	d := Download{Admin: s}
	if base != nil {
		if d.Since, err = Open("the base", bytes.NewReader(base), func(Totals) {}); err != nil {
			return Saved{}, err
		}
	}
	return d.To(context.Background(), out)
}

func (s *store) save(t rapid.TB, base []byte) []byte {
	t.Helper()
	var file bytes.Buffer
	if _, err := s.download(base, &file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// flatten gives each record a part of its own, and drops the header and the end.
func flatten(parts []*part) (flat []*part) {
	for _, p := range parts {
		if p.GetTenant() != nil {
			flat = append(flat, p)
		}
		for _, record := range p.GetRecords().GetRecords() {
			flat = append(flat, records(record))
		}
	}
	return flat
}

func (s *store) wantRestoredBy(t rapid.TB, files ...[]byte) {
	t.Helper()
	checked, err := checkChain(Selection{}, files...)
	if err != nil {
		t.Fatal(err)
	}
	var got []*part
	for p, err := range checked.Parts() {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, p)
	}
	want := s.parts()
	if !slices.EqualFunc(flatten(got), flatten(want), func(a, b *part) bool { return proto.Equal(a, b) }) || checked.Totals != totalsAt(want[len(want)-1].GetEnd()) {
		t.Fatalf("%d files give %+v: %.2000v, want %.2000v", len(files), checked.Totals, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestAChainRestoresTheMomentOfItsLastFile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newStore()
		name, key := rapid.SampledFrom([]string{"a", "a.b", "a:1", "b"}), rapid.StringMatching(`[a-f][a-c]?`)
		files := [][]byte{nil}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				tenant := name.Draw(t, "tenant")
				for _, key := range rapid.SliceOfN(key, 1, 12).Draw(t, "keys") {
					s.put(tenant, key, strings.Repeat("v", rapid.SampledFrom([]int{0, 1, 80, 300}).Draw(t, "bytes")))
				}
			},
			"delete": func(t *rapid.T) {
				from, to := key.Draw(t, "from"), key.Draw(t, "to")
				maps.DeleteFunc(s.tenant(name.Draw(t, "tenant")).records, func(key string, _ *pb.BackupRecord) bool { return from <= key && key <= to })
			},
			"expire or salt": func(t *rapid.T) {
				if record := s.tenant(name.Draw(t, "tenant")).records[key.Draw(t, "key")]; record != nil {
					record.ExpireTime, record.Stripes = rapid.Int64Range(0, 2).Draw(t, "expiry"), rapid.Uint32Range(0, 1).Draw(t, "stripes")
				}
			},
			"delete a tenant": func(t *rapid.T) { delete(s.tenants, name.Draw(t, "tenant")) },
			// As if the span's keys had been deleted, and written again after it was made.
			"bucket": func(t *rapid.T) {
				s.tenant(name.Draw(t, "tenant")).spans = []*pb.BackupSpan{{Start: []byte("b"), End: rapid.SampledFrom([][]byte{nil, []byte("e")}).Draw(t, "end"), Lanes: 3}}
			},
			"split or merge": func(t *rapid.T) { s.pageRecords = rapid.IntRange(1, 9).Draw(t, "page") },
			"back up":        func(t *rapid.T) { files = append(files, s.save(t, files[len(files)-1])) },
		})
		s.wantRestoredBy(t, append(files[1:], s.save(t, files[len(files)-1]))...)
	})
}

// filled has enough records for many frames, and for many parts with digests.
func filled(keys, valueBytes int) *store {
	s, random, value := newStore(), rand.NewChaCha8([32]byte{}), make([]byte, valueBytes)
	for i := range keys {
		_, _ = random.Read(value)
		s.put("shop", fmt.Sprintf("item/%06d", i), string(value))
	}
	return s
}

func TestAnIncrementalBackupHoldsLittleBeyondItsChanges(t *testing.T) {
	for _, valueBytes := range []int{8, 300} {
		const keys = 5000
		s := filled(keys, valueBytes)
		files := [][]byte{s.save(t, nil)}
		for round := range 2 { // the second builds on stored digests
			s.pageRecords -= 123
			s.put("shop", fmt.Sprintf("item/%06d", 1000+round), "changed")
			s.put("shop", fmt.Sprintf("item/%06d+", 2000+round), "new")
			s.tenant("shop").records[fmt.Sprintf("item/%06d", 3000+round)].ExpireTime = 7
			delete(s.tenant("shop").records, fmt.Sprintf("item/%06d", 4000+round))
			var file bytes.Buffer
			saved, err := s.download(files[round], &file)
			if err != nil || saved.Keys != keys || saved.Stored.Keys > keys/25 || file.Len() > len(files[0])/5 || saved.FileBytes != uint64(file.Len()) {
				t.Fatalf("with values of %d bytes, it is %d bytes beside %d: %+v, %v", valueBytes, file.Len(), len(files[0]), saved, err)
			}
			files = append(files, file.Bytes())
		}
		s.wantRestoredBy(t, files...)
		if saved, err := s.download(files[2], io.Discard); err != nil || saved.Stored.Keys != 0 {
			t.Errorf("with no change, it holds %d keys: %v", saved.Stored.Keys, err)
		}
		clear(s.tenant("shop").records)
		s.wantRestoredBy(t, append(files, s.save(t, files[2]))...)
	}
}

func TestAFileIsCompressed(t *testing.T) {
	s := newStore()
	for i := range 1000 { // each tenant by itself would be too small to compress
		s.put(fmt.Sprint("tenant-", i), "profile", `{"plan": "free", "region": "europe", "notifications": true}`)
	}
	if saved, err := s.download(nil, io.Discard); err != nil || saved.FileBytes > saved.Bytes/10 {
		t.Errorf("got %+v, %v", saved, err)
	}
}

func TestAFileOfTheFirstFormatIsABaseToo(t *testing.T) {
	s := filled(100, 300)
	base := byTheManual(1, s.parts()...)
	s.put("shop", "item/000050", "changed")
	s.wantRestoredBy(t, base, s.save(t, base))
}

func TestAWrongChainIsRefusedWithItsCause(t *testing.T) {
	s, other := filled(10, 300), filled(10, 300)
	other.id = "other"
	full := s.save(t, nil)
	s.put("shop", "a", "v")
	first := s.save(t, full)
	s.put("shop", "b", "v")
	second, foreign := s.save(t, first), other.save(t, nil)

	// This one names the right base, and yet leaves a change out, as a collision of digests would.
	var lying []*part
	for p, err := range newReader(bytes.NewReader(first)).parts {
		if err != nil {
			t.Fatal(err)
		}
		if p.GetChanges() == nil {
			lying = append(lying, p)
		}
	}
	for _, c := range []struct {
		want  string
		files [][]byte
	}{
		{"file 0 is whole, but builds on a backup", [][]byte{first}},
		{"file 1 is whole, but builds on a backup", [][]byte{full, second}},
		{"file 1 is whole, but builds on a backup", [][]byte{s.save(t, nil), first}},
		{"out of order: file 0 must come right after file 1", [][]byte{first, full}},
		{"out of order: file 1 must come right after file 2", [][]byte{full, second, first}},
		{"out of order: file 2 must come right after file 0", [][]byte{full, first, first}},
		{"file 2 is a full backup", [][]byte{full, first, full}},
		{"file 0 is of cluster c, and file 1 of cluster other", [][]byte{full, other.save(t, foreign)}},
		{"cut off", [][]byte{full, first[:len(first)-1], second}},
		{"do not give the keys", [][]byte{full, byTheManual(2, lying...)}},
	} {
		if _, err := checkChain(Selection{}, c.files...); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if _, err := s.download(foreign, io.Discard); err == nil || !strings.Contains(err.Error(), "the base is a backup of cluster other") {
		t.Errorf("a backup since another cluster's gave %v", err)
	}
}

func TestAnotherNameCoversTheNumberedTenants(t *testing.T) {
	s := newStore()
	for _, tenant := range []string{"shop", "shop2", "shop:1", "shop:12"} {
		s.put(tenant, "k", tenant)
	}
	file := s.save(t, nil)
	for selection, want := range map[Selection]string{
		{Only: "shop", As: "copy"}:     "[{copy 1 5} {copy:1 1 7} {copy:12 1 8}] and 13 absent",
		{Only: "shop:1", As: "copy"}:   "[{copy 1 7}] and 0 absent",
		{Only: "shop2", As: "copy:3"}:  "[{copy:3 1 6}] and 0 absent",
		{Only: "shop:1", As: "shop:2"}: "[{shop:2 1 7}] and 0 absent",
		{None: true}:                   "[] and 0 absent",
	} {
		checked, err := checkChain(selection, file)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(checked.Sizes, " and ", len(checked.absent()), " absent"); got != want || checked.OfEverything() {
			t.Errorf("%+v gives %s, want %s", selection, got, want)
		}
	}
	if _, err := checkChain(Selection{Only: "shop", As: "copy:3"}, file); !errors.Is(err, ErrBadName) {
		t.Errorf("numbering a numbered tenant gave %v", err)
	}
}

func TestABackupStartsAgainABoundedNumberOfTimes(t *testing.T) {
	s, path := filled(2000, 300), filepath.Join(t.TempDir(), "backup")
	whole := s.save(t, nil)
	lost := []error{status.Error(codes.Unavailable, "its node died"), status.Error(codes.Aborted, "another died"), io.EOF}
	synctest.Test(t, func(t *testing.T) {
		s.failures = lost
		piped := s.save(t, nil)
		if s.wantRestoredBy(t, piped); len(piped) < 2*len(whole) {
			t.Errorf("the abandoned attempts did not reach the pipe, which got %d bytes", len(piped))
		}

		s.put("shop", "item/001500", "changed")
		s.failures = lost
		s.wantRestoredBy(t, piped, s.save(t, piped))

		s.failures = lost
		err := Replace(path, func(w io.Writer) error { _, err := s.download(nil, w); return err })
		if file, _ := os.ReadFile(path); err != nil || !bytes.Equal(file, s.save(t, nil)) {
			t.Errorf("the file has %d bytes, and is not as if nothing had failed: %v", len(file), err)
		}

		s.failures = slices.Repeat(lost[:1], MaxAttempts+1)
		if _, err := s.download(nil, io.Discard); status.Code(err) != codes.Unavailable || len(s.failures) != 1 {
			t.Errorf("after %d attempts, it gave %v", MaxAttempts+1-len(s.failures), err)
		}
		s.failures = []error{status.Error(codes.PermissionDenied, "the token was revoked")}
		if _, err := s.download(nil, io.Discard); status.Code(err) != codes.PermissionDenied {
			t.Errorf("a refusal gave %v", err)
		}
	})
}
