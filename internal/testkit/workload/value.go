package workload

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/fnv"
	"math/rand/v2"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// A value proves where it came from, so that checking a read needs no copy of
// what was written. It is a header in hex (the key's hash and an origin) and then
// filler that follows from the header. One too short for a header is all filler.
const (
	defaultValueBytes = 256
	rawHeaderBytes    = 16
	headerBytes       = 2 * rawHeaderBytes
	fillerOffsets     = 1 << 16
)

// runID marks the values that one run wrote. It is never 0, which marks loaded values.
type runID uint32

func newRunID() runID { return runID(rand.Uint32() | 1) }

// origin says which write made a value. Loaded values have the zero origin.
type origin struct {
	run      runID
	sequence uint32 // among the run's writes to this key, from 1
	unixTime uint32
}

// fillerText is random, so that a store gains little by compressing it.
var fillerText = sync.OnceValue(func() []byte {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	random := rand.NewPCG(1, 1)
	text := make([]byte, fillerOffsets+operation.MaxValueBytes)
	for i := range text {
		text[i] = alphabet[random.Uint64()%uint64(len(alphabet))]
	}
	return text
})

func filler(keyHash uint32, o origin, sizeBytes int) []byte {
	offset := (keyHash + uint32(o.run) + o.unixTime + o.sequence*40503) % fillerOffsets
	return fillerText()[offset:][:sizeBytes]
}

// hashKey is FNV-1a. It is the same in every run, since values outlive a run.
func hashKey(key string) uint32 {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key)) // never fails
	return hash.Sum32()
}

func makeValue(key string, o origin, sizeBytes int) []byte {
	hash := hashKey(key)
	if sizeBytes < headerBytes {
		return bytes.Clone(filler(hash, origin{}, sizeBytes))
	}
	var header [rawHeaderBytes]byte
	for i, field := range [...]uint32{hash, uint32(o.run), o.sequence, o.unixTime} {
		binary.BigEndian.PutUint32(header[4*i:], field)
	}
	value := hex.AppendEncode(make([]byte, 0, sizeBytes), header[:])
	return append(value, filler(hash, o, sizeBytes-headerBytes)...)
}

// readValue returns a value's origin, and whether makeValue made it for this key.
func readValue(key string, value []byte) (origin, bool) {
	hash := hashKey(key)
	if len(value) < headerBytes {
		return origin{}, bytes.Equal(value, filler(hash, origin{}, len(value)))
	}
	var header [rawHeaderBytes]byte
	if _, err := hex.Decode(header[:], value[:headerBytes]); err != nil || len(value) > operation.MaxValueBytes {
		return origin{}, false
	}
	field := func(i int) uint32 { return binary.BigEndian.Uint32(header[4*i:]) }
	o := origin{run: runID(field(1)), sequence: field(2), unixTime: field(3)}
	return o, field(0) == hash && bytes.Equal(value[headerBytes:], filler(hash, o, len(value)-headerBytes))
}
