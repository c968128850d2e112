package archive

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type part = pb.BackupResponse

func header() *part {
	return &part{Part: &pb.BackupResponse_Header{Header: &pb.BackupHeader{ClusterId: "c"}}}
}

func tenant(name string) *part {
	return &part{Part: &pb.BackupResponse_Tenant{Tenant: &pb.BackupTenant{Name: name}}}
}

func records(all ...*pb.BackupRecord) *part {
	return &part{Part: &pb.BackupResponse_Records{Records: &pb.BackupRecords{Records: all}}}
}

// ended adds the end that counts the parts.
func ended(parts ...*part) []*part {
	var t Totals
	for _, p := range parts {
		t.count(p)
	}
	return append(parts, &part{Part: &pb.BackupResponse_End{End: &pb.BackupEnd{Tenants: t.Tenants, Keys: t.Keys, Bytes: t.Bytes}}})
}

func drawParts(t *rapid.T) []*part {
	record := rapid.Custom(func(t *rapid.T) *pb.BackupRecord {
		return &pb.BackupRecord{
			Key: rapid.SliceOfN(rapid.Byte(), 1, 8).Draw(t, "key"), Value: rapid.SliceOfN(rapid.Byte(), 0, 20).Draw(t, "value"),
			ExpireTime: rapid.Int64Min(0).Draw(t, "expiry"),
		}
	})
	parts := []*part{header()}
	for _, name := range []string{"a", "a.b", "b"}[:rapid.IntRange(0, 3).Draw(t, "tenants")] {
		parts = append(parts, tenant(name))
		for range rapid.IntRange(0, 2).Draw(t, "pages") {
			parts = append(parts, records(rapid.SliceOfN(record, 1, 3).Draw(t, "records")...))
		}
	}
	return ended(parts...)
}

// encode returns the file in pieces: the preamble, and then a frame for each part.
func encode(t rapid.TB, parts []*part) (pieces [][]byte) {
	var out bytes.Buffer
	w := newWriter(&out)
	err := w.out.Flush()
	for _, p := range parts {
		pieces = append(pieces, bytes.Clone(out.Next(out.Len())))
		if err = errors.Join(err, w.write(p)); len(w.frame) > 0 {
			err = errors.Join(err, w.endFrame())
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return append(pieces, out.Bytes())
}

func check(file []byte, only string) (*Checked, error) {
	return checkChain(Selection{Only: only}, file)
}

// checkChain names the files by their places, from "file 0" on.
func checkChain(selection Selection, files ...[]byte) (_ *Checked, err error) {
	chain := make([]*File, len(files))
	for i, file := range files {
		if chain[i], err = Open(fmt.Sprint("file ", i), bytes.NewReader(file), func(Totals) {}); err != nil {
			return nil, err
		}
	}
	return Check(chain, selection, func(Totals) {})
}

func wantRefused(t rapid.TB, file []byte, what string) {
	t.Helper()
	// Damage to another tenant's frames counts too.
	for _, only := range []string{"", "a"} {
		if _, err := check(file, only); !errors.Is(err, ErrUnusable) {
			t.Fatalf("with %s, the check of %q gave %v", what, only, err)
		}
	}
}

func TestPartsComeBackAsTheyWereWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawParts(t)
		var got []*part
		for p, err := range newReader(bytes.NewReader(slices.Concat(encode(t, want)...))).parts {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, p)
		}
		if !slices.EqualFunc(got, want, func(a, b *part) bool { return proto.Equal(a, b) }) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAnyDamageIsRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := encode(t, drawParts(t))
		file := slices.Concat(pieces...)
		at, mask := rapid.IntRange(0, len(file)-1).Draw(t, "at"), rapid.ByteMin(1).Draw(t, "mask")
		flipped := bytes.Clone(file)
		flipped[at] ^= mask
		wantRefused(t, flipped, "a changed byte")
		wantRefused(t, file[:at], "a cut")
		wantRefused(t, slices.Delete(bytes.Clone(file), at, at+1), "a lost byte")
		wantRefused(t, append(bytes.Clone(file), mask), "a byte after the end")

		i := rapid.IntRange(1, len(pieces)-1).Draw(t, "frame")
		wantRefused(t, slices.Concat(pieces[:i]...), "a cut between frames")
		wantRefused(t, slices.Concat(slices.Delete(slices.Clone(pieces), i, i+1)...), "a lost frame")
		wantRefused(t, slices.Concat(slices.Insert(slices.Clone(pieces), i, pieces[i])...), "a repeated frame")
		pieces[i-1], pieces[i] = pieces[i], pieces[i-1]
		wantRefused(t, slices.Concat(pieces...), "two frames swapped")
	})
}

func TestEveryByteOfAFileIsCovered(t *testing.T) {
	file := slices.Concat(encode(t, ended(header(), tenant("a"), records(&pb.BackupRecord{Key: []byte("k"), Value: []byte("v")}), tenant("b")))...)
	if checked, err := check(file, "a"); err != nil || checked.Totals != (Totals{Tenants: 1, Keys: 1, Bytes: 2}) {
		t.Fatalf("the whole file gave %+v, %v", checked, err)
	}
	for at := range file {
		wantRefused(t, file[:at], "a cut")
		file[at] ^= 1
		wantRefused(t, file, "a flipped bit")
		file[at] ^= 1
	}
}

// byTheManual writes the format as docs/internals/backup.md gives it, and checks nothing.
func byTheManual(version uint32, parts ...*part) []byte {
	file := binary.BigEndian.AppendUint32([]byte("heatsink backup\n"), version)
	for _, p := range parts {
		payload, _ := proto.Marshal(p)
		if version > 1 {
			payload, _ = proto.Marshal(&pb.BackupFrame{Parts: []*part{p}})
			payload = zstd.EncodeTo(nil, payload)
		}
		file = append(binary.BigEndian.AppendUint32(file, uint32(len(payload))), payload...)
		sum := sha256.Sum256(file)
		file = append(file, sum[:]...)
	}
	return file
}

func TestRefusalNamesItsCause(t *testing.T) {
	key := records(&pb.BackupRecord{Key: []byte("k")})
	whole := byTheManual(1, ended(header(), tenant("a"), key)...)
	for _, file := range [][]byte{whole, byTheManual(2, ended(header(), tenant("a"), key)...)} {
		if _, err := check(file, "a"); err != nil {
			t.Fatal(err)
		}
	}
	huge := records(&pb.BackupRecord{Key: []byte("k"), Value: make([]byte, maxFrameBytes)})
	for want, file := range map[string][]byte{
		"it is empty":                  nil,
		"does not begin as":            []byte(`{"key": "k", "value": "an export"}`),
		"copied as text":               bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n")),
		"format version 3":             byTheManual(3, ended(header())...),
		"size exceeds":                 byTheManual(2, ended(header(), tenant("a"), huge)...),
		"a full backup has records":    byTheManual(2, ended(header(), tenant("a"), &part{Part: &pb.BackupResponse_Digests{Digests: new(pb.BackupDigests)}})...),
		"cut off":                      whole[:len(whole)-1],
		"no tenant a":                  byTheManual(1, ended(header(), tenant("b"))...),
		"header must come first":       byTheManual(1, ended(tenant("a"))...),
		"before any tenant":            byTheManual(1, ended(header(), key)...),
		"out of order":                 byTheManual(1, ended(header(), tenant("a"), tenant("a"))...),
		"is reserved":                  byTheManual(1, ended(header(), tenant("_system"))...),
		"key is 0 bytes":               byTheManual(1, ended(header(), tenant("a"), records(new(pb.BackupRecord)))...),
		"expire_time is -1":            byTheManual(1, ended(header(), tenant("a"), records(&pb.BackupRecord{Key: []byte("k"), ExpireTime: -1}))...),
		"the end counts":               byTheManual(1, header(), tenant("a"), ended()[0]),
		"the part is of no known kind": byTheManual(1, ended(header(), new(part))...),
	} {
		if _, err := check(file, "a"); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOlderFileStaysUntilTheNewOneIsWhole(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "backup")
	save := func(text string, failure error) error {
		return Replace(path, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, failure)
		})
	}
	want := func(text string) {
		t.Helper()
		got, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(dir); string(got) != text || len(files) != 1 {
			t.Errorf("the file has %q, want %q; the directory has %v", got, text, files)
		}
	}
	if err := save("older", nil); err != nil {
		t.Fatal(err)
	}
	if err := save("half", io.ErrClosedPipe); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
	want("older")
	if err := save("newer", nil); err != nil {
		t.Fatal(err)
	}
	want("newer")

	path = dir
	if err := save("", nil); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("saving over a directory gave %v", err)
	}
}
