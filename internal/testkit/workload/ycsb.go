package workload

import (
	"strconv"
	"sync/atomic"
)

// popular picks a key by its Zipfian rank or, while the run is even, any key.
func (c *caller) popular(z zipf) int {
	if c.run.even.Load() {
		return c.anyKey()
	}
	return scatter(z.rank(c.random), len(c.data.keys))
}

func ycsbMix(readPercent int) func(int) traffic {
	return func(keys int) traffic {
		z := newZipf(keys)
		return traffic{next: func(c *caller) error { return c.readOrWrite(c.popular(z), readPercent) }}
	}
}

func ycsbModify(keys int) traffic {
	z := newZipf(keys)
	return traffic{next: func(c *caller) error {
		i := c.popular(z)
		if err := c.read(i); err != nil || c.chance(50) {
			return err
		}
		return c.write(i)
	}}
}

func ycsbScans(keys int) traffic {
	const longestScan = 100
	z, inserted := newZipf(keys), new(inserts)
	return traffic{next: func(c *caller) error {
		if c.chance(5) {
			return inserted.add(c)
		}
		return c.scan(c.popular(z), 1+c.random.IntN(longestScan))
	}}
}

func ycsbLatest(keys int) traffic {
	z, inserted := newZipf(keys), new(inserts)
	return traffic{next: func(c *caller) error {
		if c.chance(5) {
			return inserted.add(c)
		}
		if c.run.even.Load() {
			return c.read(c.anyKey())
		}
		age := z.rank(c.random)
		if number := inserted.latest(age); number != 0 {
			return c.readKey(c.data.tenant(), insertedKey(c.data, number), defaultShape, 0)
		}
		return c.read(scatter(age, keys))
	}}
}

// inserts numbers new keys from 1, and remembers the latest that were acknowledged.
type inserts struct {
	begun, acknowledged atomic.Int64
	ring                [1 << 16]atomic.Int64
}

// insertedKey scatters new keys among the dataset's, as YCSB's hashing does.
func insertedKey(data *dataset, number int) string {
	return data.keys[scatter(number, len(data.keys))] + "/" + strconv.Itoa(number)
}

func (in *inserts) add(c *caller) error {
	number := in.begun.Add(1)
	key := insertedKey(c.data, int(number))
	if err := c.store.Put(c.ctx, c.data.tenant(), key, makeValue(key, c.origin(1), defaultValueBytes)); err != nil {
		return err
	}
	in.ring[in.acknowledged.Add(1)%int64(len(in.ring))].Store(number)
	return nil
}

// latest returns the number of the insert that was acknowledged age inserts ago,
// or 0 if none is remembered.
func (in *inserts) latest(age int) int {
	position := in.acknowledged.Load() - int64(age)
	if position <= 0 || age >= len(in.ring) {
		return 0
	}
	return int(in.ring[position%int64(len(in.ring))].Load())
}
