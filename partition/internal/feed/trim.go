package feed

import "slices"

// Trim brings all the feeds of a node within a budget, and returns the most bytes that they then hold. The
// largest feeds lose their oldest changes, so a busy partition cannot shorten the history of a quiet one.
func Trim(feeds []*Feed, budgetBytes int) (heldBytes int) {
	for _, f := range feeds {
		f.mu.Lock()
		heldBytes += f.bytes
		f.mu.Unlock()
	}
	if heldBytes <= budgetBytes {
		return heldBytes
	}
	return trimLargest(feeds, budgetBytes)
}

func trimLargest(feeds []*Feed, budgetBytes int) (heldBytes int) {
	sharers := map[*byte]int{}
	for _, f := range feeds {
		f.mu.Lock()
		for i := range f.chunks {
			sharers[f.chunks[i].id()]++
		}
		f.mu.Unlock()
	}
	// A chunk that several feeds share counts once, in equal parts.
	weight := func(c *chunk) int { return cap(c.data) / max(sharers[c.id()], 1) }
	sizes := make([]int, len(feeds))
	for i, f := range feeds {
		f.mu.Lock()
		for j := range f.chunks {
			sizes[i] += weight(&f.chunks[j])
		}
		f.mu.Unlock()
	}
	most := fairShare(sizes, budgetBytes)
	for i, f := range feeds {
		f.mu.Lock()
		for sizes[i] > most && len(f.chunks) > 0 {
			sizes[i] -= weight(&f.chunks[0])
			f.dropOldest()
		}
		f.mu.Unlock()
		heldBytes += max(sizes[i], 0)
	}
	return heldBytes
}

// fairShare returns the largest cap under which some sizes fit a budget together.
func fairShare(sizes []int, budget int) int {
	left := budget
	for i, size := range slices.Sorted(slices.Values(sizes)) {
		if share := left / (len(sizes) - i); size > share {
			return share
		}
		left -= size
	}
	return budget
}
