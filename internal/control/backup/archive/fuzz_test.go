package archive

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func sampleParts() []*part {
	return ended(header(), tenant("a"), records(&pb.BackupRecord{Key: []byte("k"), Value: []byte("v"), ExpireTime: 5, Stripes: 2}))
}

// wantRefusedOrKept fails unless a file is called unusable, or can be written again as it is read.
func wantRefusedOrKept(t *testing.T, file []byte) {
	checked, err := check(file, "")
	if err != nil {
		if !errors.Is(err, ErrUnusable) {
			t.Errorf("the refusal is %v", err)
		}
		return
	}
	var parts []*part
	for p, err := range checked.Parts() {
		if err != nil {
			t.Fatalf("the second reading gives %v", err)
		}
		parts = append(parts, p)
	}
	again, err := check(bytes.Join(encode(t, parts), nil), "")
	if err != nil || again.Totals != checked.Totals || !proto.Equal(again.Header, checked.Header) {
		t.Errorf("%+v is read again as %+v and %v", checked, again, err)
	}
}

func FuzzBackupFile(f *testing.F) {
	whole := bytes.Join(encode(f, sampleParts()), nil)
	f.Add(whole)
	f.Add(whole[:len(whole)/2])
	f.Add([]byte(magic + "\x00\x00\x00\x01\xff\xff\xff\xff"))
	f.Fuzz(wantRefusedOrKept)
}

// FuzzBackupFrames gives each frame its checksum, which a fuzzer would never get past.
func FuzzBackupFrames(f *testing.F) {
	var seeds [4][]byte
	for i, p := range sampleParts() {
		seeds[i], _ = proto.Marshal(p) // the parts are valid
	}
	f.Add(seeds[0], seeds[1], seeds[2], seeds[3])
	f.Add(seeds[0], seeds[2], seeds[1], seeds[3])
	f.Fuzz(func(t *testing.T, a, b, c, d []byte) {
		file := binary.BigEndian.AppendUint32([]byte(magic), plainFormat)
		for _, payload := range [][]byte{a, b, c, d} {
			file = append(binary.BigEndian.AppendUint32(file, uint32(len(payload))), payload...)
			sum := sha256.Sum256(file)
			file = append(file, sum[:]...)
		}
		wantRefusedOrKept(t, file)
	})
}
