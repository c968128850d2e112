package resp

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

func TestALackOfRoomNeverChangesWhatLaterCommandsMean(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := NewServer(listener, Config{MemoryBytes: 1 << 20, Counts: new(metrics.RESP)})
	s.budget.free.Store(0)
	var serving sync.WaitGroup
	serving.Go(s.Serve)
	defer serving.Wait()
	defer s.Close()
	conn := resptest.Dial(t, listener.Addr().String())

	// This leaves less of the allowance than any command takes.
	filler := "CONFIG GET " + strings.Repeat("x", allowanceBytes-len("CONFIGGET")-3*wire.ArgumentBytes-1)
	conn.Want("MULTI", "+OK")
	conn.Want(filler, "+QUEUED")
	conn.Want("EXEC", "[[]]", "MULTI", "+OK")
	conn.Want(filler, "+QUEUED")
	conn.Want("CLIENT GETNAME", "-OOM...", "EXEC", "-EXECABORT...")

	large := strings.Repeat("x", 2*allowanceBytes)
	for key, want := range map[string]string{large: "-OOM...", strings.Repeat("x", wire.MaxRequestBytes): "-ERR the request is larger...", "k": "-LOADING..."} {
		if got := conn.Do("WATCH", key); !resptest.Fits(got, want) {
			t.Errorf("a WATCH of %d bytes gave %s", len(key), got)
		}
		conn.Want("MULTI", "+OK", "EXEC", "-EXECABORT Transaction discarded because WATCH failed.")
	}
	conn.Want("AUTH shop "+large, "-OOM...")
	conn.WantClosed()
}
