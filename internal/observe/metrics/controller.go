package metrics

import (
	"fmt"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// At most maxNamed keys and as many tenants get a series of their own, and only while they are hot.
	maxNamed    = 10
	maxKeyBytes = 128
)

// Controller describes the whole cluster. Only the controller's node exports these figures.
type Controller struct {
	Status *pb.StatusResponse
	Hot    *pb.HotResponse
	// Remedies counts the remedies in force, by name.
	Remedies   map[string]int
	RedactKeys bool
	// LastBackup is zero if it could not be read, and the start of Unix time if there has been none.
	LastBackup time.Time
}

func (c *Controller) collect(out sink) {
	out.flag(describe("cluster_healthy", "Whether kvctl status calls the cluster healthy."), c.Status.GetHealthy())
	out.gauge(describe("cluster_partitions", "Partitions, without the system partition."), float64(c.Status.GetPartitions()))
	out.gauge(describe("cluster_replication_factor", "The setting replicas."), float64(c.Status.GetReplicas()))
	out.gauge(describe("cluster_under_replicated_partitions", "Partitions with fewer live replicas than they should have."), float64(c.Status.GetUnderReplicated()))
	out.gauge(describe("cluster_unavailable_partitions", "Partitions with no leader."), float64(c.Status.GetUnavailable()))
	out.gauge(describe("cluster_steps", "Splits, moves and other steps that are under way."), float64(len(c.Status.GetSteps())))
	out.gauge(describe("cluster_operations_per_second", "All operations, with those that clients collapsed, cached or summed."), c.Hot.GetOpsPerS())
	for remedy, n := range c.Remedies {
		out.gauge(describe("cluster_remedies", "Remedies in force.", "remedy"), float64(n), remedy)
	}
	if !c.LastBackup.IsZero() {
		out.gauge(describe("cluster_last_backup_timestamp_seconds", "The time as of which all tenants were last backed up, or 0 if they never were."), float64(c.LastBackup.Unix()))
	}
	c.collectNodes(out)
	c.collectDiagnoses(out)
	for _, key := range named(c.Hot.GetKeys()) {
		heat := key.GetHeat()
		out.gauge(describe("hot_key_operations_per_second", "The load of up to ten keys that are hot or have a remedy.", "tenant", "key", "diagnosis", "remedy"), operations(heat), key.GetTenant(), c.keyLabel(key.GetKey()), heat.GetDiagnosis(), heat.GetRemedy())
	}
	for _, tenant := range named(c.Hot.GetTenants()) {
		heat := tenant.GetHeat()
		out.gauge(describe("hot_tenant_operations_per_second", "The load of up to ten tenants that are hot or have a remedy.", "tenant", "diagnosis", "remedy"), operations(heat), tenant.GetTenant(), heat.GetDiagnosis(), heat.GetRemedy())
	}
}

func (c *Controller) collectNodes(out sink) {
	states := map[string]float64{"live": 0, "down": 0, "dead": 0, "draining": 0, "drained": 0}
	var sum, most float64
	for _, node := range c.Status.GetNodes() {
		if states[node.GetState()]++; node.GetState() == "live" {
			sum, most = sum+node.GetOpsPerS(), max(most, node.GetOpsPerS())
		}
	}
	for state, n := range states {
		out.gauge(describe("cluster_nodes", "Members, by state.", "state"), n, state)
	}
	ratio := 1.0
	if sum > 0 {
		ratio = most * states["live"] / sum
	}
	out.gauge(describe("cluster_load_imbalance_ratio", "The busiest live node's operations over the mean."), ratio)
}

type heated interface{ GetHeat() *pb.Heat }

func (c *Controller) collectDiagnoses(out sink) {
	counts := map[string]float64{"read-hot-key": 0, "write-hot-key": 0, "write-hot-counter": 0, "sequential": 0, "hot-range": 0, "big-tenant": 0, "overload": 0}
	tally(counts, c.Hot.GetKeys())
	tally(counts, c.Hot.GetSequences())
	tally(counts, c.Hot.GetPartitions())
	tally(counts, c.Hot.GetTenants())
	tally(counts, c.Hot.GetCallers())
	for diagnosis, n := range counts {
		out.gauge(describe("cluster_diagnoses", "Keys, sequences, partitions, tenants and callers that are hot, among the busiest 20 of each.", "diagnosis"), n, diagnosis)
	}
}

func tally[T heated](counts map[string]float64, list []T) {
	for _, item := range list {
		if diagnosis := item.GetHeat().GetDiagnosis(); diagnosis != "" {
			counts[diagnosis]++
		}
	}
}

// named picks the items that get a series of their own.
func named[T heated](list []T) []T {
	hot := slicex.Filter(list, func(item T) bool { return item.GetHeat().GetDiagnosis() != "" || item.GetHeat().GetRemedy() != "" })
	return hot[:min(len(hot), maxNamed)]
}

func operations(heat *pb.Heat) float64 { return heat.GetReadsPerS() + heat.GetWritesPerS() }

// keyLabel returns the label of a key. If the key has to be shortened or escaped, the label also has
// its digest, so that the loads of different keys are not added up.
func (c *Controller) keyLabel(key []byte) string {
	if c.RedactKeys {
		return redact.Digest(key)
	}
	shown := plain.Text(string(key[:min(len(key), maxKeyBytes)]))
	if shown == string(key) && !strings.Contains(shown, " sha256:") {
		return shown
	}
	return fmt.Sprintf("%s %s", shown, redact.Digest(key))
}
