package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

func TestReadsThatFindNothingAreSpreadAndCauseNoSplit(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Setting("hot-floor", "50"))
	shop := c.Client().Tenant("shop")
	stop := c.Repeat(8, 5*time.Millisecond, func(ctx context.Context, caller, _ int) error {
		key := fmt.Sprint("missing/", rand.Uint32())
		if caller%2 == 0 {
			for item, err := range shop.Scan(ctx, client.Prefix(key)) {
				return errors.Join(fmt.Errorf("a scan gave %q", item.Key), err)
			}
		} else if _, err := shop.Get(ctx, key); !errors.Is(err, client.ErrNotFound) {
			return errors.Join(fmt.Errorf("%s is not absent", key), err)
		}
		return nil
	})
	c.AwaitEvent("spread-reads", "keys that do not exist")
	stop()
	if n := len(c.Partitions()); n != 1 {
		t.Errorf("there are %d partitions", n)
	}
}
