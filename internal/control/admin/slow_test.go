package admin_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestSlowCallsOfAllNodesSayWhereTheirTimeWent(t *testing.T) {
	t.Parallel()
	const delay = 30 * time.Millisecond
	c, ctx := testcluster.Start(t, 3, testcluster.Setting("adaptive", "off")), t.Context()
	for i := range 3 {
		c.Delay(i, (i+1)%3, delay)
	}
	var entry, asked int
	listed := func(kind, key, stage string) func() bool {
		return func() bool {
			leaderID := c.Partitions()[0].GetLeader() // the delays have reopened the links, which may have moved it
			if leaderID == 0 {
				return false
			}
			leader := c.Index(keyspace.NodeID(leaderID))
			entry, asked = (leader+1)%3, (leader+2)%3
			must(t, errorOf(pb.NewKVClient(c.Conn(entry)).Put(ctx, &pb.PutRequest{Tenant: "shop", Key: []byte("secret")})))
			must(t, errorOf(pb.NewKVClient(c.Conn(entry)).Get(ctx, &pb.GetRequest{Tenant: "shop", Key: []byte("secret")})))
			response, err := c.AdminAt(asked).Slow(ctx, new(pb.SlowRequest))
			must(t, err)
			return slices.ContainsFunc(response.Calls, func(call *pb.SlowCall) bool {
				spent := map[string]time.Duration{}
				for _, s := range call.Stages {
					spent[s.Name] = s.Duration.AsDuration()
				}
				return call.Kind == kind && call.Tenant == "shop" && string(call.Key) == key && call.Code == "ok" &&
					call.Node == uint64(c.ID(entry)) && call.ForwardedTo == leaderID && spent["forwarding"] >= delay && spent[stage] >= delay
			})
		}
	}
	c.Eventually("a put has waited for replication", listed("put", "secret", "replication"))
	c.Eventually("a get has waited for a read index", listed("get", "secret", "read-index"))
	c.Set("redact-keys", "on")
	c.Eventually("its key is hidden", listed("put", redact.Digest([]byte("secret")), "replication"))

	testcluster.WantCode(t, errorOf(c.Admin().Slow(ctx, &pb.SlowRequest{Window: durationpb.New(25 * time.Hour)})), codes.InvalidArgument, "24h")
	testcluster.WantCode(t, errorOf(c.Admin().Slow(ctx, &pb.SlowRequest{Limit: 1001})), codes.InvalidArgument, "1000")
	entryID := uint64(c.ID(entry))
	c.Crash(entry)
	response, err := c.AdminAt(asked).Slow(ctx, new(pb.SlowRequest))
	if must(t, err); !slices.Contains(response.MissingNodes, entryID) {
		t.Errorf("with node %d down, the answer is %v", entryID, response)
	}
}

func TestEveryNodeForgetsTheKeysOfADeletedTenantsSlowCalls(t *testing.T) {
	t.Parallel()
	c, ctx := testcluster.Start(t, 3, testcluster.Setting("adaptive", "off")), t.Context()
	for i := range 3 {
		c.Delay(i, (i+1)%3, 30*time.Millisecond)
	}
	// keeping counts the nodes that have a slow call of a tenant with a key.
	keeping := func(tenant, key string) int {
		response, err := c.Admin().Slow(ctx, &pb.SlowRequest{Limit: 1000})
		must(t, err)
		nodes := map[uint64]bool{}
		for _, call := range response.Calls {
			if call.Tenant == tenant && string(call.Key) == key {
				nodes[call.Node] = true
			}
		}
		return len(nodes)
	}
	for _, tenant := range []string{"shop", "mail"} {
		for i := range 3 {
			must(t, errorOf(pb.NewKVClient(c.Conn(i)).Put(ctx, &pb.PutRequest{Tenant: tenant, Key: []byte("secret")})))
		}
	}
	c.Eventually("every node has the key", func() bool { return keeping("shop", "secret") == 3 })
	must(t, testcluster.Finish(c.Admin().DeleteTenant(ctx, &pb.DeleteTenantRequest{Tenant: "shop"})))
	c.Eventually("only the other tenant's calls have keys", func() bool {
		return keeping("shop", "") == 3 && keeping("shop", "secret") == 0 && keeping("mail", "secret") == 3
	})
}

func TestAClientsHookCountsTheAttemptsOfAThrottledCall(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1)
	must(t, errorOf(c.Admin().SetLimit(t.Context(), &pb.SetLimitRequest{Limit: &pb.Limit{Tenant: "shop", OpsPerS: 10}})))
	var last client.Call
	shop := c.Client(client.WithCallHook(func(_ context.Context, call client.Call) { last = call })).Tenant("shop")
	c.Eventually("a call has been sent again", func() bool {
		for range 20 {
			if _, err := shop.Put(t.Context(), "k", nil); err != nil || last.Attempts > 1 {
				break
			}
		}
		return last.Attempts > 1
	})
	if last.Kind != "put" || last.Outcome != "ok" || last.Err != nil || last.Duration <= 0 {
		t.Errorf("the hook got %+v", last)
	}
}
