package hotspot

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestWhichTenantIsBig(t *testing.T) {
	for _, c := range []struct {
		name   string
		rate   int
		share  float64
		others int
		oneKey bool
		big    bool
	}{
		{name: "half the load", rate: 4000, share: 0.5, others: 49, big: true},
		{name: "half, beside more tenants than are tracked", rate: 4000, share: 0.5, others: 10000, big: true},
		{name: "a third", rate: 4000, share: 0.33, others: 49},
		{name: "below the floor", rate: 500, share: 0.8, others: 49},
		{name: "alone", rate: 4000, share: 1},
		{name: "beside a health check", rate: 4000, share: 0.999, others: 1},
		{name: "only through one key", rate: 4000, share: 0.8, others: 49, oneKey: true},
	} {
		r := newRig()
		view := r.run(2*time.Second, c.rate, func() Request {
			request := r.cold()
			if r.random.Float64() >= c.share {
				request.Address = keyspace.Encode(keyspace.Tenant(fmt.Sprint("t", r.random.IntN(c.others))), 0, []byte(request.Address))
			} else if c.oneKey {
				return get("viral")
			}
			return request
		})
		big := slices.DeleteFunc(slices.Clone(view.Tenants), func(t TenantLoad) bool { return t.Diagnosis != BigTenant })
		if c.big && (len(big) != 1 || big[0].Name != "shop") || !c.big && len(big) > 0 {
			t.Errorf("%s: the big tenants are %+v", c.name, big)
		}
	}
}
