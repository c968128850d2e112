package admission

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// limitTable is the limits in force. It is never changed in place.
type limitTable struct {
	byID     map[LimitID]*limit
	byTenant map[string][]*limit
}

// of returns a tenant's limits. A numbered tenant is under its owner's too, or choosing another database would evade them.
func (t *limitTable) of(tenant string) []*limit {
	if owner, database := keyspace.Tenant(tenant).Owner(); database != 0 {
		return slices.Concat(t.byTenant[string(owner)], t.byTenant[tenant])
	}
	return t.byTenant[tenant]
}

// SetLimits replaces the limits. The caller must not change them afterwards. A limit that has not
// changed keeps its tokens. Each limit ends at its expire_time, even if no later call removes it.
func (a *Admitter) SetLimits(specs []*pb.Limit) {
	a.setting.Lock()
	defer a.setting.Unlock()
	a.specs = specs
	a.rebuildLimits()
}

// rebuildLimits is called with setting held.
func (a *Admitter) rebuildLimits() {
	old, next := a.limits.Load(), &limitTable{map[LimitID]*limit{}, map[string][]*limit{}}
	storage := map[keyspace.Tenant]quota.Limit{}
	for _, spec := range a.specs {
		if a.ended(spec) {
			continue
		}
		l := old.byID[LimitID(spec.Id)]
		if l == nil || !proto.Equal(l.spec, spec) {
			l = newLimit(a.uptime(), spec, a.quotas, a.drawDue)
		}
		if spec.StorageBytes > 0 {
			storage[l.scope.Tenant] = quota.Limit{Bytes: int64(spec.StorageBytes), MarkedFull: spec.StorageFull, Refusal: l.full.refuse(storageRetry)}
			closeNumbered(storage, l)
		}
		next.byID[LimitID(spec.Id)], next.byTenant[spec.Tenant] = l, append(next.byTenant[spec.Tenant], l)
	}
	a.quotas.Set(storage)
	a.limits.Store(next)
}

// closeNumbered gives no room to those of a limited tenant's numbered tenants that have no storage limit of their
// own, or choosing another database would evade the limit.
func closeNumbered(storage map[keyspace.Tenant]quota.Limit, l *limit) {
	owner := l.scope.Tenant
	why := fmt.Sprintf("limit %d bounds the storage of tenant %s, so each of its databases needs a storage limit too; "+
		"set one with `kvctl limit set --tenant %[2]s:N --storage SIZE`", l.spec.Id, owner)
	closed := quota.Limit{Refusal: newRefuser(l.scope, pb.Throttled_CAUSE_STORAGE_LIMIT, why).refuse(storageRetry)}
	for _, tenant := range owner.Numbered() {
		if _, limited := storage[tenant]; !limited {
			storage[tenant] = closed
		}
	}
}

func (a *Admitter) ended(spec *pb.Limit) bool {
	return spec.ExpireTime != nil && !a.config.Now().Before(spec.ExpireTime.AsTime())
}

func (a *Admitter) tickLimits(elapsed time.Duration) {
	a.setting.Lock()
	defer a.setting.Unlock()
	anyEnded := false
	for _, l := range a.limits.Load().byID {
		anyEnded = anyEnded || a.ended(l.spec)
		l.mu.Lock()
		l.traffic.tick(elapsed)
		l.mu.Unlock()
		signal(a.drawDue)
	}
	if anyEnded {
		a.rebuildLimits()
	}
}

// charge takes an operation's tokens from all its limits, or from none.
func (a *Admitter) charge(limits []*limit, r Request) *pb.Result {
	now := a.uptime()
	for i, l := range limits {
		share := l.scope.shareOf(r)
		if share == nil {
			continue
		}
		if refusal := l.charge(now, share); refusal != nil {
			a.conclude(limits[:i], r, refusal)
			return refusal
		}
		if share != r.Op && share.UnlessRepeat != nil {
			r.Op.UnlessRepeat = share.UnlessRepeat
		}
	}
	return nil
}

// conclude reports whether any of an operation's limits is being reached.
func (a *Admitter) conclude(limits []*limit, r Request, result *pb.Result) (anyReached bool) {
	now := a.uptime()
	for _, l := range limits {
		if share := l.scope.shareOf(r); share != nil && l.conclude(now, share, result) {
			anyReached = true
		}
	}
	return anyReached
}
