package testcluster

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const pollInterval = 25 * time.Millisecond

// withTimeout returns a context that lasts for Timeout.
func withTimeout(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits for a condition, and fails the test if it does not come.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			state, err := c.Admin().Status(withTimeout(c.t), &pb.StatusRequest{})
			c.t.Fatalf("waited %s in vain until %s\nstatus: %v (error: %v)", Timeout, what, state, err)
		}
	}
}

// ask makes an Admin call, waiting for the cluster to be able to answer it.
func ask[Request, Response any](c *Cluster, what string, method admincall.Method[Request, Response], request Request) Response {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	for {
		answer, err := method(c.Admin(), ctx, request)
		if err == nil {
			return answer
		}
		if status.Code(err) != codes.Unavailable {
			c.t.Fatalf("%s: %v", what, err)
		}
		time.Sleep(pollInterval)
	}
}
