package traffic

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (t *Traffic) chance(p float64) bool { return t.random.Float64() < p }

func (t *Traffic) unique(prefix string) string { return fmt.Sprintf("%s-%d", prefix, t.serial.Add(1)) }

// newKey returns a key that has not been used, anywhere within a prefix.
func (t *Traffic) newKey(prefix string) string {
	return t.unique(fmt.Sprintf("%s/%02x", prefix, t.random.IntN(256)))
}

// shuffled reorders a list, and returns it.
func shuffled[T any](random *rand.Rand, list []T) []T {
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

// stagger waits for about as long as a call takes, so that calls which start together meet at every stage.
func (t *Traffic) stagger() { time.Sleep(time.Duration(t.random.Int64N(int64(4 * time.Millisecond)))) }
