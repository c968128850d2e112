package main

import (
	"sync"
	"testing"
)

func TestLimitSetKeepsWhatIsNotNamed(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t, 3)
	const set = "limit set --tenant shop "
	s.ok(set + "--ops 5000 --burst 2s")
	s.prints(set+"--storage 1GiB", "Limit 1 holds tenant shop to 5,000 ops/s, a burst of 2s, 1.0 GiB stored (0 B used), until it is removed.\n")
	s.mentions(set+"--bytes 1MiB --ops none", "to 1.0 MiB/s, a burst of 2s, 1.0 GiB stored")
	s.fails(set+"--bytes 1KiB --for 10m", exitRefused, "also bounds storage, with no end")
	s.fails(set+"--ops 0", exitUsage, "none to clear")
	s.fails(set+"--storage 1,5GiB", exitUsage, "comma")

	ends := decode[object](s, set+"--for 1h")["expire_time"]
	if got := decode[object](s, set+"--burst none"); ends == nil || got["expire_time"] != ends || got["burst_s"] != nil {
		t.Errorf("the limit that ended at %v is now %v", ends, got)
	}
	s.ok(set + "--burst 1s")
	s.prints(set+"--bytes none --for none", "Limit 1 holds tenant shop to 1.0 GiB stored (0 B used), until it is removed.\n")
	s.fails(set+"--burst 1s", exitUsage, "burst needs")
	s.fails(set+"--storage none", exitRefused, "kvctl limit remove 1")
	s.fails(set+"--key k --for 1h", exitRefused, "no such limit")
	s.fails(set+"--key k --storage 1GiB", exitUsage, "whole tenant")

	// Nothing of a limit that has ended comes back.
	s.ok(set + "--caller bot --ops 1 --for 1ms")
	c.Eventually("it has ended", func() bool { return len(decode[[]object](s, "limit list")) == 1 })
	s.mentions(set+"--caller bot --bytes 1KiB", "to 1.0 KiB/s, until it is removed")

	for _, tenant := range []string{"a", "b", "c"} {
		var operators sync.WaitGroup
		for i, part := range []string{"--ops 7", "--bytes 1KiB", "--storage 1MiB"} {
			operators.Go(func() {
				if o := (shell{t: t, endpoints: c.Endpoints()[i : i+1]}).run("limit set --tenant " + tenant + " " + part); o.code != exitDone {
					t.Errorf("%s gave %+v", part, o)
				}
			})
		}
		operators.Wait()
		s.mentions("limit list --tenant "+tenant, "7 ops/s, 1.0 KiB/s, 1.0 MiB stored")
	}
}
