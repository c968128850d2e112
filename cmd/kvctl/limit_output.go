package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// scopeJSON says what a limit or throttle applies to. It leaves out the fields that are not set.
type scopeJSON struct {
	Tenant string `json:"tenant"`
	keyJSON
	prefixJSON
	Caller string `json:"caller,omitempty"`
}

func jsonScope(tenant string, key, prefix []byte, caller string) scopeJSON {
	scope := scopeJSON{Tenant: tenant, Caller: caller}
	if len(key) > 0 {
		scope.keyJSON = jsonKey(string(key))
	}
	if len(prefix) > 0 {
		scope.prefixJSON = jsonPrefix(prefix)
	}
	return scope
}

type limitJSON struct {
	ID uint64 `json:"id"`
	scopeJSON
	OpsPerS      float64    `json:"ops_per_s,omitempty"`
	BytesPerS    uint64     `json:"bytes_per_s,omitempty"`
	StorageBytes uint64     `json:"storage_bytes,omitempty"`
	StoredBytes  uint64     `json:"stored_bytes,omitempty"`
	StorageFull  bool       `json:"storage_full,omitempty"`
	BurstS       float64    `json:"burst_s,omitempty"`
	ExpireTime   *time.Time `json:"expire_time,omitempty"`
	AdmittedPerS float64    `json:"admitted_per_s"`
	RefusedPerS  float64    `json:"refused_per_s"`
}

func jsonLimit(l *pb.Limit) limitJSON {
	limit := limitJSON{
		ID: l.Id, scopeJSON: jsonScope(l.Tenant, l.Key, l.Prefix, l.Caller), OpsPerS: l.OpsPerS, BytesPerS: l.BytesPerS,
		StorageBytes: l.StorageBytes, StoredBytes: l.StoredBytes, StorageFull: l.StorageFull, BurstS: l.Burst.AsDuration().Seconds(),
		AdmittedPerS: l.AdmittedPerS, RefusedPerS: l.RefusedPerS,
	}
	if l.ExpireTime != nil {
		limit.ExpireTime = new(l.ExpireTime.AsTime())
	}
	return limit
}

type throttleJSON struct {
	scopeJSON
	Nodes        []uint64 `json:"nodes"`
	AdmittedPerS float64  `json:"admitted_per_s"`
	RefusedPerS  float64  `json:"refused_per_s"`
}

func jsonThrottle(t *pb.Throttle) throttleJSON {
	return throttleJSON{jsonScope(t.Tenant, t.Key, nil, t.Caller), listJSON(t.Nodes), t.AdmittedPerS, t.RefusedPerS}
}

// scopeText names the key, prefix or caller that a limit applies to. It is empty for a whole
// tenant.
func scopeText(key, prefix []byte, caller string) string {
	switch {
	case len(key) > 0:
		return fmt.Sprintf("key %q", key)
	case len(prefix) > 0:
		return fmt.Sprintf("prefix %q", prefix)
	case caller != "":
		return fmt.Sprintf("caller %q", caller)
	}
	return ""
}

func limitSubject(l *pb.Limit) string {
	if part := scopeText(l.Key, l.Prefix, l.Caller); part != "" {
		return part + " of tenant " + l.Tenant
	}
	return "tenant " + l.Tenant
}

func limitBounds(l *pb.Limit) string {
	var bounds []string
	if l.OpsPerS > 0 {
		bounds = append(bounds, humanize.Commaf(l.OpsPerS)+" ops/s")
	}
	if l.BytesPerS > 0 {
		bounds = append(bounds, humanize.IBytes(l.BytesPerS)+"/s")
	}
	if l.Burst != nil {
		bounds = append(bounds, "a burst of "+settings.FormatDuration(l.Burst.AsDuration()))
	}
	if l.StorageBytes > 0 {
		state := humanize.IBytes(l.StoredBytes) + " used"
		if l.StorageFull {
			state += ": full"
		}
		bounds = append(bounds, humanize.IBytes(l.StorageBytes)+" stored ("+state+")")
	}
	return strings.Join(bounds, ", ")
}

func printLimits(w io.Writer, limits []*pb.Limit) {
	if len(limits) > 0 {
		row(w, "LIMIT", "TENANT", "APPLIES TO", "ALLOWS", "ADMITTED/S", "REFUSED/S", "UNTIL")
	}
	for _, l := range limits {
		until := "-"
		if l.ExpireTime != nil {
			until = clock(l.ExpireTime.AsTime())
		}
		row(w, id(l.Id), l.Tenant, cmp.Or(scopeText(l.Key, l.Prefix, l.Caller), "all"), limitBounds(l), perSecond(l.AdmittedPerS), perSecond(l.RefusedPerS), until)
	}
}

// printRestraints prints a table of the throttles and one of the limits, unless it would be empty.
func printRestraints(w io.Writer, limits []*pb.Limit, throttles []*pb.Throttle) {
	if len(throttles) > 0 {
		row(w)
		row(w, "THROTTLED TENANT", "APPLIES TO", "ON NODES", "ADMITTED/S", "REFUSED/S")
	}
	for _, t := range throttles {
		row(w, t.Tenant, cmp.Or(scopeText(t.Key, nil, t.Caller), "all"), strings.Join(each(t.Nodes, id), ","), perSecond(t.AdmittedPerS), perSecond(t.RefusedPerS))
	}
	if len(limits) > 0 {
		row(w)
		printLimits(w, limits)
	}
}
