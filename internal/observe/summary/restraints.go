package summary

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Restraint is a throttle, or an operator's limit that is refusing calls. It is listed
// apart, since what is held back may no longer be among the busiest.
type Restraint struct {
	// By is "throttle", or "limit" and the limit's id.
	By string `json:"by"`
	// Kind, Name and Where are as in an Item.
	Kind         string  `json:"kind"`
	Name         string  `json:"name"`
	Where        string  `json:"where"`
	AdmittedPerS float64 `json:"admitted_per_s"`
	RefusedPerS  float64 `json:"refused_per_s"`
}

// scoped is what throttles and limits have in common.
type scoped interface {
	GetTenant() string
	GetKey() []byte
	GetCaller() string
	GetAdmittedPerS() float64
	GetRefusedPerS() float64
}

// restraints lists the throttles and limits, beginning with the one that refuses most.
func restraints(hot *pb.HotResponse) []Restraint {
	all := append(
		each(hot.GetThrottles(), func(t *pb.Throttle) Restraint { return restraint("throttle", t, nil) }),
		each(hot.GetLimits(), func(l *pb.Limit) Restraint { return restraint(fmt.Sprint("limit ", l.GetId()), l, l.GetPrefix()) })...)
	slices.SortStableFunc(all, func(a, b Restraint) int { return cmp.Compare(b.RefusedPerS, a.RefusedPerS) })
	return all
}

func restraint(by string, on scoped, prefix []byte) Restraint {
	kind, name, where := "tenant", on.GetTenant(), ""
	switch {
	case len(on.GetKey()) > 0:
		kind, name, where = "key", string(on.GetKey()), name
	case len(prefix) > 0:
		kind, name, where = "prefix", string(prefix)+"*", name
	case on.GetCaller() != "":
		kind, name, where = "caller", on.GetCaller(), name
	}
	return Restraint{by, kind, plain.Text(name), plain.Text(where), on.GetAdmittedPerS(), on.GetRefusedPerS()}
}
