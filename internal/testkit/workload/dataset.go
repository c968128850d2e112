package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// dataset is the keys that a workload expects to find.
type dataset struct {
	// loadID marks the orders that have been made since Load last read the counters.
	loadID runID
	// The tenants are sorted, and each has an equal part of the keys.
	tenants []string
	keys    []string // sorted
	// shapes has an entry for each key, or is nil if all have the default shape.
	shapes []shape
	// accounts has an entry for each key if they are counters, and is nil otherwise.
	// Load gives a counter that is missing the value opening.
	accounts []account
	opening  int64
}

// shape is what a key's values look like.
type shape struct {
	loadBytes int
	// The bounds of every size that the key is written with.
	minBytes, maxBytes int
	deleted            bool // at times, so that a read may find nothing
}

var defaultShape = shape{loadBytes: defaultValueBytes, minBytes: defaultValueBytes, maxBytes: defaultValueBytes}

func (s shape) fits(value []byte) bool { return s.minBytes <= len(value) && len(value) <= s.maxBytes }

// tenantOf returns the tenant of a key.
func (d *dataset) tenantOf(i int) string { return d.tenants[i*len(d.tenants)/len(d.keys)] }

// tenant is for the workloads that have only one.
func (d *dataset) tenant() string { return d.tenants[0] }

// firstOfPart returns where one of so many equal parts of the keys begins.
func firstOfPart(part, parts, keys int) int { return (part*keys + parts - 1) / parts }

func (d *dataset) shape(i int) shape {
	if d.shapes == nil {
		return defaultShape
	}
	return d.shapes[i]
}

// numberedKeys returns n keys that share one allocation.
func numberedKeys(n int) []string {
	const format, width = "key/%08d", len("key/") + 8
	text := make([]byte, 0, n*width)
	for i := range n {
		text = fmt.Appendf(text, format, i)
	}
	all, keys := string(text), make([]string, n)
	for i := range keys {
		keys[i] = all[i*width:][:width]
	}
	return keys
}

// Load writes those of the workload's keys that an earlier run has not left in
// the store, and returns how many they were. It calls progress, if that is not
// nil, from many goroutines.
func (w *Workload) Load(ctx context.Context, store Store, progress func(done, total int)) (int, error) {
	const writers, progressEvery = 512, 1000
	w.data.loadID = newRunID()
	missing, err := w.data.missing(ctx, store)
	if err != nil {
		return 0, fmt.Errorf("look for the keys of %s: %w", w.Tenant(), err)
	}
	// Loading the keys in order would keep only one partition busy at a time.
	rand.Shuffle(len(missing), func(i, j int) { missing[i], missing[j] = missing[j], missing[i] })

	var cursor atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(writers, len(missing)) {
		group.Go(func() error {
			for n := int(cursor.Add(1)); n <= len(missing); n = int(cursor.Add(1)) {
				i := missing[n-1]
				if err := store.PutBulk(ctx, w.data.tenantOf(i), w.data.keys[i], w.data.open(i)); err != nil {
					return fmt.Errorf("load the keys of %s: %w", w.data.tenantOf(i), err)
				}
				if progress != nil && n%progressEvery == 0 {
					progress(n, len(missing))
				}
			}
			return nil
		})
	}
	return len(missing), group.Wait()
}

// open returns the value that a key is loaded with. For a counter, it opens the account at that value.
func (d *dataset) open(i int) []byte {
	if d.accounts == nil {
		return makeValue(d.keys[i], origin{}, d.shape(i).loadBytes)
	}
	d.accounts[i] = account{opening: d.opening}
	return strconv.AppendInt(nil, d.opening, 10)
}

// adopt reports whether a value that is already in the store is one that a run can use. For a counter,
// it opens the account at that value.
func (d *dataset) adopt(i int, value []byte) bool {
	if d.accounts == nil {
		_, valid := readValue(d.keys[i], value)
		return valid && d.shape(i).fits(value)
	}
	d.accounts[i] = account{opening: parseCount(value)}
	return d.accounts[i].opening >= 0
}

// missing returns the keys that are absent, or hold what no run would write. It
// reads all parts of the dataset at once: one long scan would leave its heat on
// the last partition, just before a run.
func (d *dataset) missing(ctx context.Context, store Store) ([]int, error) {
	const leastParts = 24
	parts := (leastParts + len(d.tenants) - 1) / len(d.tenants) * len(d.tenants) // so that none has two tenants
	present := make([]bool, len(d.keys))
	scans, ctx := errgroup.WithContext(ctx)
	for part := range parts {
		first, end := firstOfPart(part, parts, len(d.keys)), firstOfPart(part+1, parts, len(d.keys))
		scans.Go(func() error { return d.find(ctx, store, first, end, present) })
	}
	err := scans.Wait()
	var missing []int
	for i := range present {
		if !present[i] {
			missing = append(missing, i)
		}
	}
	return missing, err
}

// find marks those of the keys [next, end) that are present. Other keys may lie
// among them, so it may take several scans.
func (d *dataset) find(ctx context.Context, store Store, next, end int, present []bool) error {
	for next < end {
		began := next
		err := store.Scan(ctx, d.tenantOf(next), Range{Start: d.keys[next], Limit: end - next}, func(key string, value []byte) {
			for ; next < end && d.keys[next] <= key; next++ {
				present[next] = d.keys[next] == key && d.adopt(next, value)
			}
		})
		if err != nil || next == began {
			return err
		}
	}
	return nil
}
