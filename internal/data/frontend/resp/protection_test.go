package resp_test

import (
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAProtectedTenantIsFlushedOnNoNode(t *testing.T) {
	t.Parallel()
	c := cluster{testcluster.Start(t, 3, withRESP)}
	protect := func(lift bool) {
		t.Helper()
		if _, err := c.Admin().ProtectTenant(t.Context(), &pb.ProtectTenantRequest{Tenant: "shop", Lift: lift}); err != nil {
			t.Fatal(err)
		}
	}
	const refused = "-ERR tenant shop is protected..."
	c.dial(t, 0).Want("AUTH shop x", "+OK", "SET k v", "+OK", "SELECT 3", "+OK", "SET k v", "+OK")
	protect(false)
	for node := range 3 {
		conn := c.dial(t, node)
		for _, database := range []string{"0", "3"} {
			conn.Want("AUTH shop x", "+OK", "SELECT "+database, "+OK", "FLUSHALL", refused, "FLUSHDB ASYNC", refused,
				"MULTI", "+OK", "FLUSHDB", "+QUEUED", "EXEC", "["+refused, `EVAL "return redis.call('flushdb')" 0`, refused, "GET k", "v")
		}
		conn.Want("SET other v", "+OK", "DEL other", ":1", "AUTH shop2 x", "+OK", "SET k v", "+OK", "FLUSHALL", "+OK", "DBSIZE", ":0")
	}

	protect(true)
	conn := c.dial(t, c.Controller()+1)
	for range 3 {
		conn.Want("AUTH shop x", "+OK", "SET k v", "+OK", "FLUSHALL", "+OK", "DBSIZE", ":0")
	}
	var actions []string
	for _, event := range c.Events() {
		if event.GetTenant() == "shop" && strings.HasPrefix(event.GetActor(), "127.0.0.1:") {
			actions = append(actions, event.GetAction())
		}
	}
	if got := strings.Join(actions, " "); got != "protect protect flush" {
		t.Errorf("the events that name their callers are: %s", got)
	}
}
