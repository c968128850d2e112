package traffic

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

const (
	// Each hot phase floods either one key or a range of keys, by turns. The keys are new each
	// time, so remedies are applied and released throughout a run. A phase is not a multiple of a
	// round of faults, so faults meet it at every stage.
	hotPhase     = 10 * time.Second
	hotRangeKeys = 40
	// A hot key is first read while it does not exist.
	absentFor = time.Second
)

// hot floods a few keys with reads while they are rewritten.
type hot struct{ *Traffic }

func hotKey(phase, i int) history.Request {
	return history.Request{Workload: history.Hot, Kind: history.Get, Tenant: laneTenant, Key: fmt.Sprintf("hot/%03d/%02d", phase, i)}
}

func keysIn(phase int) int {
	if phase%2 == 0 {
		return 1
	}
	return hotRangeKeys
}

// WantsRangeWhole reports whether the hot range should now stay in one partition, so that the
// cluster spreads its reads instead of splitting it. That holds for two in three hot ranges.
func (t *Traffic) WantsRangeWhole() bool {
	phase := int(t.now() / hotPhase)
	return keysIn(phase) > 1 && phase%6 != 3
}

// KeyToCache returns the one hot key once it has been hot for a while, or else an empty key.
func (t *Traffic) KeyToCache() (tenant, key string) {
	now := t.now()
	if phase := int(now / hotPhase); keysIn(phase) == 1 && now%hotPhase > hotPhase/5 {
		return laneTenant, hotKey(phase, 0).Key
	}
	return "", ""
}

func (h *hot) run(ctx context.Context) {
	h.pace(ctx, 25*time.Millisecond, 768, func(start func(func())) {
		now := h.now()
		phase := int(now / hotPhase)
		reads := 4
		if h.WantsRangeWhole() {
			reads++ // the surges rest meanwhile
		}
		for range reads {
			start(func() { h.read(ctx, h.anySender(), hotKey(phase, h.random.IntN(keysIn(phase)))) })
		}
		if now%hotPhase > absentFor && h.chance(0.3) {
			start(func() { h.rewrite(ctx, hotKey(phase, h.random.IntN(keysIn(phase)))) })
		}
	})
}

func (h *hot) read(ctx context.Context, via sender, get history.Request) {
	get.MaxStaleness = pick(h.random, []time.Duration{0, 0, 0, 0, 100 * time.Millisecond, 500 * time.Millisecond})
	get.Strict = get.MaxStaleness == 0 && h.chance(0.5)
	if h.chance(0.02) {
		get.Tenant = h.AnyTenant() // shared fetches and caches must tell them apart
	}
	h.do(ctx, via, get)
}

// rewrite reads straight after its put, which is when a follower or a cache is most
// likely to be behind.
func (h *hot) rewrite(ctx context.Context, get history.Request) {
	put := get
	put.Kind, put.Value = history.Put, h.unique("value")
	writer := h.anySender()
	if h.do(ctx, writer, put).Outcome != history.Done {
		return
	}
	if h.chance(0.5) {
		h.do(ctx, h.anySender(), get)
		return
	}
	get.MaxStaleness = time.Second
	h.do(ctx, writer, get)
}

func (h *hot) lastReadings() []history.Request {
	var reads []history.Request
	for phase := range int(h.now()/hotPhase) + 1 {
		for i := range keysIn(phase) {
			reads = append(reads, hotKey(phase, i))
		}
	}
	return reads
}
