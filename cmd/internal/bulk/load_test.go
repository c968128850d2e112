package bulk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

// slowTenant takes a random time over each put, so that they finish in any order.
type slowTenant struct {
	refuse func(value string) error

	mu             sync.Mutex
	random         *rand.Rand
	values         map[string]string
	underWay, most int
}

func newSlowTenant(refuse func(value string) error) *slowTenant {
	return &slowTenant{refuse: refuse, random: rand.New(rand.NewPCG(1, 2)), values: map[string]string{}}
}

func (s *slowTenant) Put(_ context.Context, key string, value []byte, _ ...client.PutOption) (client.Version, error) {
	s.mu.Lock()
	delay := time.Duration(1+s.random.IntN(100)) * time.Millisecond
	s.underWay++
	s.most = max(s.most, s.underWay)
	s.mu.Unlock()
	time.Sleep(delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.underWay--
	err := s.refuse(string(value))
	if err == nil {
		s.values[key] = string(value)
	}
	return 1, err
}

// load writes lines 2 to last, each with its number as the value, over so many keys.
func (s *slowTenant) load(t *testing.T, last, keys int) (want map[string]string, written Totals, err error) {
	var file strings.Builder
	file.WriteString("key,value\n")
	want = map[string]string{}
	for line := 2; line <= last; line++ {
		fmt.Fprintf(&file, "%d,%d\n", line%keys, line)
		want[fmt.Sprint(line%keys)] = fmt.Sprint(line)
	}
	written, err = Load(t.Context(), s, Read(strings.NewReader(file.String()), Options{}), func(Totals) {})
	return want, written, err
}

func TestTheLastLineOfAKeyStaysAndTheWindowIsKept(t *testing.T) {
	for _, keys := range []int{1, 50, 5000} {
		synctest.Test(t, func(t *testing.T) {
			tenant := newSlowTenant(func(string) error { return nil })
			want, written, err := tenant.load(t, 3001, keys)
			if err != nil || written.Keys != 3000 || !maps.Equal(tenant.values, want) {
				t.Errorf("%d keys: wrote %+v (%v); the values are right: %t", keys, written, err, maps.Equal(tenant.values, want))
			}
			if tenant.most > windowBytes/putBytes || tenant.most < min(keys, 500) {
				t.Errorf("%d keys: %d puts were under way at once", keys, tenant.most)
			}
		})
	}
}

func TestAFailureNamesTheFirstLineThatIsNotWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tenant := newSlowTenant(func(value string) error {
			if len(value) > 3 {
				return client.ErrDiskFull
			}
			return nil
		})
		_, written, err := tenant.load(t, 9000, 9000)
		if !errors.Is(err, client.ErrDiskFull) || !strings.HasPrefix(err.Error(), "line 1000:") || written.Keys != 998 || len(tenant.values) != 998 {
			t.Errorf("wrote %+v, and %d are there: %v", written, len(tenant.values), err)
		}
	})
}

func TestThrottlingIsSatOutWhileSomePutsGetThrough(t *testing.T) {
	throttled := errors.Join(client.ErrThrottled, &client.Error{RetryAfter: time.Second})
	for perSecond, want := range map[int]error{1: nil, 0: client.ErrThrottled} {
		synctest.Test(t, func(t *testing.T) {
			began, taken := time.Now(), 0
			tenant := newSlowTenant(func(string) error {
				if taken >= perSecond*int(time.Since(began).Seconds()) {
					return throttled
				}
				taken++
				return nil
			})
			if _, written, err := tenant.load(t, 101, 1000); !errors.Is(err, want) || int(written.Keys) != 100*perSecond {
				t.Errorf("at %d a second, %d keys were written", perSecond, written.Keys)
			}
		})
	}
}
