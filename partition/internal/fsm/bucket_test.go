package fsm

import (
	"errors"
	"fmt"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestASequenceThatIsAboutToLeaveThePartitionGetsNoSpanThere(t *testing.T) {
	for name, test := range map[string]struct {
		from, step int
		boundary   string
		want       error
	}{
		"rising up to the boundary":     {200, 1, "item/000296", errAtTheEdge},
		"rising to a carry":             {204, 1, "item/0003", errAtTheEdge},
		"falling down to the boundary":  {391, -1, "item/000296", errNoGap},
		"falling nearly to it":          {395, -1, "item/000296", errAtTheEdge},
		"rising, far from the boundary": {200, 1, "item/5", nil},
		"falling, far from it":          {900_391, -1, "item/5", nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.split(test.boundary)
			key := func(i int) string { return fmt.Sprintf("item/%06d", test.from+i*test.step) }
			for i := range 96 {
				if result := r.write(r.put(key(i), uint64(i+1))); result.Code != pb.Code_CODE_OK {
					t.Fatal(result)
				}
			}
			r.commit()
			view := r.store.View()
			defer view.Close()
			m := r.entry(r.machines[r.owner(key(0))])
			err := m.Bucket(&peerpb.Bucket{
				Start: []byte(address("item/")), End: []byte(address("item0")), Lanes: 4,
				Earlier: []byte(address(key(10))), Later: []byte(address(key(80))),
			}, view)
			if !errors.Is(err, test.want) || (len(m.Spans) == 1) != (test.want == nil) {
				t.Errorf("got %v and the spans %v, want %v", err, m.Spans, test.want)
			}
		})
	}
}
