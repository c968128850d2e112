package testcluster

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const pollInterval = 25 * time.Millisecond

// context returns one that lasts for Timeout.
func (c *Cluster) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	c.t.Cleanup(cancel)
	return ctx
}

// Eventually waits for a condition, and fails the test if it does not come.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			state, err := c.Admin().Status(c.context(), &pb.StatusRequest{})
			c.t.Fatalf("waited %s in vain until %s\nstatus: %v (error: %v)", Timeout, what, state, err)
		}
	}
}

// ask makes an Admin call, waiting for the cluster to be able to answer it.
func ask[T any](c *Cluster, what string, call func(context.Context, pb.AdminClient) (T, error)) T {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	for {
		answer, err := call(ctx, c.Admin())
		if err == nil {
			return answer
		}
		if status.Code(err) != codes.Unavailable {
			c.t.Fatalf("%s: %v", what, err)
		}
		time.Sleep(pollInterval)
	}
}
