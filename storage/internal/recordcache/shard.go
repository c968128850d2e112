package recordcache

import (
	"bytes"
	"encoding/binary"
	"sync"
	"sync/atomic"
)

// A shard appends its entries to a ring of chunks, and overwrites the oldest chunk when the ring is
// full. An entry that is read shortly before that is appended again, so popular entries stay. A new value
// takes the place of the old one if it fits, or a few busy keys would fill the ring with dead entries.
// Neither the ring nor its index holds pointers, so the garbage collector does not have to scan them.

const (
	chunkBytes = 32 << 10
	// An entry has the lengths of its address and its value in two bytes each, and then those two.
	headerBytes = 4
	// Larger records are not cached. Copying them costs more than finding them does.
	maxEntryBytes = chunkBytes / 4
	// The index has a bucket for every so many bytes of the ring, which is a slot for every 128.
	ringBytesPerBucket = 1024
	bucketBytes        = 64
	tagBits            = 12
)

// position counts the bytes that a shard has ever appended. It never wraps around with the ring, so an
// entry has been overwritten exactly if its position is below the shard's oldest.
type position uint64

// nowhere is below every entry's position.
const nowhere position = 0

// slot holds an entry's position above a tag, which is a few bits of the hash of its address.
type slot uint64

func (s slot) position() position { return position(s >> tagBits) }

func tagOf(k key) slot { return slot(k.hash >> (64 - tagBits)) }

// bucket holds the slots in which an address may be. It fills one line of the CPU's cache.
type bucket [bucketBytes / 8]slot

type shard struct {
	mu     sync.Mutex
	chunks []*[chunkBytes]byte // each is nil until it is written
	index  []bucket            // nil until the first entry is added
	// The entries in [oldest, next) are intact. Both are above 0, so the zero slot is free.
	oldest, next position
	stats        Stats
}

func (s *shard) init(bytes int64) {
	ringBytes := bytes * ringBytesPerBucket / (ringBytesPerBucket + bucketBytes)
	s.chunks = make([]*[chunkBytes]byte, max(2, ringBytes/chunkBytes))
	s.oldest, s.next = chunkBytes, chunkBytes
}

func (s *shard) ringBytes() position { return position(len(s.chunks)) * chunkBytes }

func (s *shard) chunkAt(p position) **[chunkBytes]byte {
	return &s.chunks[p/chunkBytes%position(len(s.chunks))]
}

func (s *shard) bucketOf(k key) *bucket { return &s.index[k.hash/latchCount%uint64(len(s.index))] }

// read returns the parts of an intact entry, within the ring. The caller holds mu.
func (s *shard) read(p position) (address, value []byte) {
	entry := (*s.chunkAt(p))[p%chunkBytes:]
	addressEnd := headerBytes + int(binary.LittleEndian.Uint16(entry))
	return entry[headerBytes:addressEnd], entry[addressEnd:][:binary.LittleEndian.Uint16(entry[2:])]
}

// write puts an entry at a position, and returns the slot that points at it. The caller holds mu.
func (s *shard) write(p position, k key, value []byte) slot {
	entry := (*s.chunkAt(p))[p%chunkBytes:]
	binary.LittleEndian.PutUint16(entry, uint16(len(k.address)))
	binary.LittleEndian.PutUint16(entry[2:], uint16(len(value)))
	copy(entry[headerBytes+copy(entry[headerBytes:], k.address):], value)
	return slot(p)<<tagBits | tagOf(k)
}

// find returns a key's slot and its value within the ring, or nil. The caller holds mu.
func (s *shard) find(k key) (*slot, []byte) {
	if s.oldest == s.next {
		return nil, nil
	}
	b := s.bucketOf(k)
	for i, candidate := range b {
		if p := candidate.position(); candidate%(1<<tagBits) == tagOf(k) && p >= s.oldest {
			if address, value := s.read(p); string(address) == string(k.address) {
				return &b[i], value
			}
		}
	}
	return nil, nil
}

// get returns a copy of a key's value.
func (s *shard) get(k key) (value []byte, hit bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, value := s.find(k)
	if found == nil {
		s.stats.Misses++
		return nil, false
	}
	s.stats.Hits++
	value = bytes.Clone(value)
	if s.next > s.ringBytes() && s.next-found.position() > s.ringBytes()/4*3 {
		s.append(found, k, value)
	}
	return value, true
}

// addIf adds an entry, provided that a latch is in a certain state. It checks that under mu, so a
// writer who changes the latch later also removes the entry later. If the caller has removed the key's
// last entry, vacated is its position, to which no slot points any more.
func (s *shard) addIf(latch *atomic.Uint64, state latchState, k key, value []byte, vacated position) {
	if headerBytes+len(k.address)+len(value) > maxEntryBytes {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if latch.Load() != state {
		return
	}
	if s.index == nil {
		s.index = make([]bucket, s.ringBytes()/ringBytesPerBucket)
		s.stats.Bytes += int64(len(s.index)) * bucketBytes
	}
	if found, _ := s.find(k); found != nil { // another reader was quicker
		return
	}
	b, victim := s.bucketOf(k), 0
	for i := range b {
		if b[i] < b[victim] { // the lowest position is free, overwritten or the oldest
			victim = i
		}
	}
	if vacated >= s.oldest {
		if _, old := s.read(vacated); len(value) <= len(old) {
			b[victim] = s.write(vacated, k, value)
			return
		}
	}
	s.append(&b[victim], k, value)
}

// append writes an entry at the end of the ring, and points a slot at it. The caller holds mu.
func (s *shard) append(into *slot, k key, value []byte) {
	size := position(headerBytes + len(k.address) + len(value))
	if left := chunkBytes - s.next%chunkBytes; size > left {
		s.next += left
	}
	chunk := s.chunkAt(s.next)
	if *chunk == nil {
		*chunk = new([chunkBytes]byte)
		s.stats.Bytes += chunkBytes
	} else if s.next%chunkBytes == 0 {
		s.oldest = max(s.oldest, s.next+chunkBytes-s.ringBytes())
	}
	*into = s.write(s.next, k, value)
	s.next += size
}

// remove returns where the key's entry was, or nowhere.
func (s *shard) remove(k key) position {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, _ := s.find(k)
	if found == nil {
		return nowhere
	}
	was := found.position()
	*found = 0
	return was
}

// clear drops every entry and frees the chunks. If they were kept, new entries would go on to take further
// chunks, and a few keys would come to fill the whole ring.
func (s *shard) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oldest = s.next
	clear(s.chunks)
	s.stats.Bytes = int64(len(s.index)) * bucketBytes
}
