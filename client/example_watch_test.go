package client_test

import (
	"context"
	"fmt"
	"sync"

	"github.com/heatsink-kv/heatsink/client"
)

// flagCache is a local copy of a prefix, which knows whether it is up to date.
type flagCache struct {
	mu      sync.RWMutex
	values  map[string]string
	current bool
}

func (f *flagCache) apply(changes client.Changes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if changes.Reset {
		clear(f.values)
	}
	for _, event := range changes.Events {
		if event.Deleted {
			delete(f.values, event.Key)
		} else {
			f.values[event.Key] = string(event.Value)
		}
	}
	f.current = changes.Synced || f.current && !changes.Reset && changes.Stale == nil
}

// get may be called from any goroutine. Unless current is set, the caller should read the store instead.
func (f *flagCache) get(key string) (value string, current bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.values[key], f.current
}

// A local cache stays in step without polling. A real program runs the loop in a goroutine of its own.
func ExampleTenant_Watch() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	shop := c.Tenant("shop")
	set := func(value string) {
		if _, err := shop.Put(ctx, "flags/checkout", []byte(value)); err != nil {
			panic(err)
		}
	}
	set("off")

	cache, shown := &flagCache{values: map[string]string{}}, ""
	for changes, err := range shop.Watch(ctx, client.Prefix("flags/")) {
		if err != nil {
			panic(err)
		}
		cache.apply(changes)
		if value, current := cache.get("flags/checkout"); current && value != shown {
			if shown = value; value == "on" {
				break
			}
			fmt.Println("checkout was", value)
			set("on")
		}
	}
	fmt.Println("checkout is", shown)
	// Output:
	// checkout was off
	// checkout is on
}
