package dedup

import (
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

func TestTwoFullTablesOfDetailsFitTheMessageOfASnapshot(t *testing.T) {
	var table, copied Table
	outcome := Outcome{Details: strings.Repeat("d", MaxDetailsBytes)}
	for sequence := Sequence(1); !table.Full(); sequence++ {
		table.Add(Write{Writer: 1, Sequence: sequence, LowestOpen: 1, Stamp: 1}, outcome)
	}
	whole := table.Whole()
	if size := whole.SizeVT(); 2*size > rpc.MaxReceiveBytes {
		t.Fatalf("a full table is %d bytes", size)
	}
	if err := copied.Join(whole); err != nil {
		t.Fatal(err)
	}
	if verdict, got := copied.Check(Write{Writer: 1, Sequence: 2}); verdict != Repeated || got != outcome || copied.size != table.size {
		t.Fatalf("a copy has the size %d of %d, and gave %v, %v", copied.size, table.size, verdict, got)
	}
}
