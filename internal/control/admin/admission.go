package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// leastRefusedPerS is the rate from which a limit counts as refusing calls.
const leastRefusedPerS = 0.05

func throttleScope(t *pb.Throttle) admission.Scope {
	return admission.Scope{Tenant: keyspace.Tenant(t.Tenant), Key: string(t.Key), Caller: t.Caller}
}

// markLimitsAndThrottles adds the throttles, and the limits that are refusing calls, to a response. It
// marks each row that they hold back, unless the row has another remedy.
func markLimitsAndThrottles(response *pb.HotResponse, c *controller.Controller) {
	response.Throttles = c.Throttles.List()
	response.Limits = slices.DeleteFunc(c.Limits.List(), func(limit *pb.Limit) bool { return limit.RefusedPerS < leastRefusedPerS })
	for _, t := range response.Throttles {
		for _, heat := range heatsIn(response, throttleScope(t)) {
			if heat.Remedy == "" && heat.Diagnosis != string(hotspot.BigTenant) {
				heat.Diagnosis, heat.Remedy = controller.Overload, string(settings.Throttle)
			}
		}
	}
	for _, limit := range response.Limits {
		for _, heat := range heatsIn(response, admission.ScopeOf(limit)) {
			heat.Remedy = cmp.Or(heat.Remedy, string(limitRemedy))
		}
	}
}

// heatsIn returns the rows that a scope names.
func heatsIn(response *pb.HotResponse, scope admission.Scope) (heats []*pb.Heat) {
	for _, row := range response.Callers {
		if scope.Caller != "" && row.Caller == scope.Caller {
			heats = append(heats, row.Heat)
		}
	}
	for _, row := range response.Keys {
		if scope.Key+scope.Prefix != "" && keyspace.Tenant(row.Tenant) == scope.Tenant && scope.Covers(row.Key) {
			heats = append(heats, row.Heat)
		}
	}
	for _, row := range response.Tenants {
		if scope == (admission.Scope{Tenant: keyspace.Tenant(row.Tenant)}) {
			heats = append(heats, row.Heat)
		}
	}
	return heats
}

// explainLimitsAndThrottles adds the limits and throttles that a key's calls can meet.
func explainLimitsAndThrottles(response *pb.ExplainResponse, c *controller.Controller, address keyspace.Address) {
	tenant, _, key := address.Decode()
	for _, limit := range c.Limits.List() {
		if scope := admission.ScopeOf(limit); scope.Tenant == tenant && scope.Covers(key) {
			text := fmt.Sprintf("Limit %d holds %s to %s; it admits %.0f operations a second and refuses %.0f.",
				limit.Id, scope, controller.DescribeLimit(limit), limit.AdmittedPerS, limit.RefusedPerS)
			if limit.StorageFull {
				text += " The storage is used up."
			}
			response.Reasons = append(response.Reasons, text)
		}
	}
	for _, t := range c.Throttles.List() {
		if scope := throttleScope(t); scope.Tenant == tenant && scope.Covers(key) {
			response.Reasons = append(response.Reasons, fmt.Sprintf("For overloading %s, %s is throttled there: %.0f operations a second are admitted and %.0f refused.",
				reason.NodeList(slicex.Numbers[keyspace.NodeID](t.Nodes)), scope, t.AdmittedPerS, t.RefusedPerS))
			if scope.Key != "" && response.Heat.Remedy == "" {
				response.Heat.Diagnosis, response.Heat.Remedy = controller.Overload, string(settings.Throttle)
			}
		}
	}
}
