package rpc

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/test/bufconn"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

func TestAConnectionThatTakesLongToMakeIsStillMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<10), grpc.NewServer()
		go func() { _ = server.Serve(listener) }() // it ends with Stop
		defer server.Stop()
		conn, err := grpc.NewClient(Target("far:7400"), append(DialOptions(), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			if !syncx.Sleep(ctx, 11*time.Second) { // two name servers are down
				return nil, ctx.Err()
			}
			return listener.DialContext(ctx)
		}))...)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		conn.Connect()
		if time.Sleep(time.Minute); conn.GetState() != connectivity.Ready {
			t.Errorf("after a minute the connection is %s", conn.GetState())
		}
	})
}

func TestASlowAttemptIsKeptAndALostOneHoldsUpNoOther(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		// takes gives the time of an attempt that begins after so long.
		takes func(begins time.Duration) time.Duration
		want  time.Duration
	}{
		"every answer is slow": {func(time.Duration) time.Duration { return 5500 * time.Millisecond }, 5500 * time.Millisecond},
		"the node returns after 7.5 s": {func(begins time.Duration) time.Duration {
			if begins < 7500*time.Millisecond {
				return never
			}
			return 0
		}, 8 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			var running atomic.Int32
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), ConnectTimeout)
			defer cancel()
			_, err := dialStaggered(ctx, func(ctx context.Context, _, _ string) (net.Conn, error) {
				running.Add(1)
				defer running.Add(-1)
				if !syncx.Sleep(ctx, c.takes(time.Since(began))) {
					return nil, ctx.Err()
				}
				conn, _ := net.Pipe()
				return conn, nil
			}, "far:7400")
			if synctest.Wait(); err != nil || time.Since(began) != c.want || running.Load() > 0 {
				t.Errorf("%s: the dial ended with %v after %s, and left %d attempts running", name, err, time.Since(began), running.Load())
			}
		})
	}
}
