// Package history is the record of a chaos run: every call with its outcome,
// every fault, and what the cluster looked like afterwards. It is all that the
// checkers see, so a saved run can be judged again.
package history

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// Workload names a kind of traffic. Each has its own keys and its own checker.
type Workload string

// The workloads.
const (
	// Register keys take every single-key call, and have short histories.
	Register Workload = "register"
	// Counter keys take positive Adds and Increments, and reads.
	Counter Workload = "counter"
	// Set keys are inserted once, perhaps deleted, and scanned.
	Set Workload = "set"
	// Sequence keys are like those of Set, but come in a flood, each beyond the last.
	Sequence Workload = "sequence"
	// Hot keys take puts of unique values and floods of reads, some of them stale.
	Hot Workload = "hot"
	// Expiry keys are written once with a ttl, and read.
	Expiry Workload = "expiry"
	// Twin keys are put once in each of several tenants, with values that differ, and are
	// read and scanned in all.
	Twin Workload = "twin"
	// Transfer keys are the accounts of a bank. Transactions move amounts between them, and read them all.
	Transfer Workload = "transfer"
	// Checkout transactions each count one unit of a sale as sold, and put an order.
	Checkout Workload = "checkout"
	// Group keys are like those of Register, but also take transactions, and share one history.
	Group Workload = "group"
	// Redis keys are like those of Group, but most of their calls are Redis commands.
	Redis Workload = "redis"
	// Watch has no keys or calls of its own. Its watchers keep copies of the others' keys.
	Watch Workload = "watch"
)

// Kind names a call of the KV service.
type Kind string

// The kinds of call.
const (
	Get       Kind = "get"
	Put       Kind = "put"
	Delete    Kind = "delete"
	Expire    Kind = "expire"
	Increment Kind = "increment"
	Add       Kind = "add"
	Scan      Kind = "scan"
	Txn       Kind = "txn"
	// Check is only ever a call of a transaction.
	Check Kind = "check"
)

// Outcome is what the caller was told.
type Outcome string

// The outcomes.
const (
	Done Outcome = "done"
	// Refused promises that the call was not applied and never will be.
	Refused Outcome = "refused"
	Unknown Outcome = "unknown"
)

// Reason says why a call was refused.
type Reason string

// The reasons.
const (
	VersionMismatch Reason = "version-mismatch"
	NotANumber      Reason = "not-a-number"
	OutOfRange      Reason = "out-of-range"
	ValueMismatch   Reason = "value-mismatch"
	// These three say nothing about the key. A conflict is an EXEC that was discarded for its WATCH.
	Conflict    Reason = "conflict"
	Unavailable Reason = "unavailable"
	Throttled   Reason = "throttled"
	// Invalid is never right, because the workloads send only valid calls.
	Invalid Reason = "invalid"
)

type (
	// Version is a key's version.
	Version uint64
	// ClientID numbers the Go clients from 1. Plain gRPC is 0.
	ClientID int
	// BackupID tells the backups of a run apart, and is never 0.
	BackupID uint64
)

// Request is what a caller asked for. Keys and values are always text.
type Request struct {
	Workload Workload `json:"workload"`
	Kind     Kind     `json:"kind"`
	Tenant   string   `json:"tenant"`
	// Key is, for a scan, the start of its range, and EndKey its end. Empty is no bound.
	Key          string        `json:"key"`
	Value        string        `json:"value,omitempty"`
	IfVersion    *Version      `json:"if_version,omitempty"`
	Delta        int64         `json:"delta,omitempty"`
	Min          *int64        `json:"min,omitempty"`
	Max          *int64        `json:"max,omitempty"`
	TTL          time.Duration `json:"ttl_ns,omitempty"`
	MaxStaleness time.Duration `json:"max_staleness_ns,omitempty"`
	RequestID    string        `json:"request_id,omitempty"`
	EndKey       string        `json:"end_key,omitempty"`
	Reverse      bool          `json:"reverse,omitempty"`
	// A Put has at most one of TTL, ExpireTime and KeepTTL.
	ExpireTime time.Time `json:"expire_time,omitzero"`
	KeepTTL    bool      `json:"keep_ttl,omitempty"`
	// Strict sends a max_staleness of zero, which is otherwise left unset.
	Strict bool `json:"strict,omitempty"`
	// ByScan makes a Get with a scan of the range that holds just its key. The reply
	// then has Keys as well.
	ByScan bool `json:"by_scan,omitempty"`
	// RESP sends the request as Redis commands, whose replies show no version and no expiry.
	RESP bool `json:"resp,omitempty"`
	// IfValue is the condition of a Check over RESP, where an absent key counts as empty. A script
	// compares it, unless Watched says that it was read after a WATCH of the key.
	IfValue *string `json:"if_value,omitempty"`
	Watched bool    `json:"watched,omitempty"`
	// Group names the keys that are judged together: a bank, a sale or a group.
	Group string `json:"group,omitempty"`
	// Calls are those of a transaction, which has no Key of its own. One that has a Workload is also
	// judged by that workload's check, as if it had been sent alone.
	Calls []Request `json:"calls,omitempty"`
}

// Reply is what came back.
type Reply struct {
	Outcome Outcome `json:"outcome"`
	Reason  Reason  `json:"reason,omitempty"`
	Error   string  `json:"error,omitempty"`
	// Found means, after a delete, that the key existed.
	Found   bool          `json:"found,omitempty"`
	Value   string        `json:"value,omitempty"`
	Version Version       `json:"version,omitempty"`
	Number  int64         `json:"number,omitempty"`
	Expires bool          `json:"expires,omitempty"`
	Age     time.Duration `json:"age_ns,omitempty"`
	Keys    []string      `json:"keys,omitempty"`
	// Values are those of Keys, for Twin scans only.
	Values []string `json:"values,omitempty"`
	// Results has one for each call of a transaction that is done.
	Results []Reply `json:"results,omitempty"`
	// Index is the place of the call that made a transaction fail.
	Index *int `json:"index,omitempty"`
}

// Call is one request and its reply. All times in a record count from the start
// of the run, on the harness's monotonic clock.
type Call struct {
	// Via says how the call was sent, for people.
	Via string `json:"via"`
	// Client is the Go client that sent the call, or 0 for plain gRPC.
	Client ClientID `json:"client,omitempty"`
	// Backup is set for the reads that make up one backup.
	Backup  BackupID      `json:"backup,omitempty"`
	Start   time.Duration `json:"start_ns"`
	End     time.Duration `json:"end_ns"`
	Request Request       `json:"request"`
	Reply   Reply         `json:"reply"`
}

// IsWrite reports whether the request may change a key.
func (r Request) IsWrite() bool {
	if r.Kind == Txn {
		return slices.ContainsFunc(r.Calls, Request.IsWrite)
	}
	return r.Kind != Get && r.Kind != Scan && r.Kind != Check
}

// Parts returns each call of a transaction as if it had been sent alone. Unless the transaction is
// done, they all have its reply. Any other call is its own only part.
func (c Call) Parts() []Call {
	if c.Request.Kind != Txn {
		return []Call{c}
	}
	parts := make([]Call, len(c.Request.Calls))
	for i, request := range c.Request.Calls {
		request.Tenant, request.RESP = c.Request.Tenant, c.Request.RESP
		parts[i] = c
		parts[i].Request = request
		if c.Reply.Outcome == Done {
			parts[i].Reply = c.Reply.Results[i]
		}
	}
	return parts
}

// Covers reports whether a key is in a scan's range.
func (r Request) Covers(key string) bool { return r.Key <= key && (r.EndKey == "" || key < r.EndKey) }

// Answered reports whether the reply came from executing the call, be it with a
// failed condition.
func (r Reply) Answered() bool {
	return r.Outcome == Done || r.Outcome == Refused && !slices.Contains([]Reason{Conflict, Unavailable, Throttled, Invalid}, r.Reason)
}

// String shows the request to people.
func (r Request) String() string {
	if r.Kind == Txn {
		calls := slicex.Map(Call{Request: r}.Parts(), func(part Call) string { return part.Request.String() })
		return "txn [" + strings.Join(calls, "; ") + "]"
	}
	parts := []string{fmt.Sprintf("%s %q", r.Kind, r.Tenant+"/"+r.Key)}
	add := func(present bool, format string, value any) {
		if present {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(r.Kind == Put, "= %q", r.Value)
	add(r.Delta != 0, "by %d", r.Delta)
	add(r.Kind == Scan, "to %q", r.EndKey)
	add(r.ByScan, "%s", "by a scan")
	add(r.Reverse, "%s", "in reverse")
	if r.IfVersion != nil {
		add(true, "if v%d", *r.IfVersion)
	}
	if r.IfValue != nil {
		add(true, "if %q", *r.IfValue)
	}
	add(r.Watched, "%s", "by WATCH")
	if r.Min != nil {
		add(true, "min %d", *r.Min)
	}
	if r.Max != nil {
		add(true, "max %d", *r.Max)
	}
	add(r.TTL != 0, "ttl %s", r.TTL)
	add(!r.ExpireTime.IsZero(), "until %s", r.ExpireTime.Format(time.RFC3339))
	add(r.KeepTTL, "%s", "keeping its ttl")
	add(r.MaxStaleness != 0, "max staleness %s", r.MaxStaleness)
	add(r.Strict, "%s", "max staleness 0")
	return strings.Join(parts, " ")
}

// Summary shows the request and its reply.
func (c Call) Summary() string { return c.Request.String() + " -> " + c.answer() }

func (c Call) answer() string {
	r := c.Reply
	switch {
	case r.Outcome == Refused && r.Index != nil:
		return fmt.Sprintf("refused at call %d: %s", *r.Index, r.Reason)
	case r.Outcome == Refused:
		return "refused: " + string(r.Reason)
	case r.Outcome == Unknown:
		return "unknown"
	case c.Request.Kind == Txn:
		return "[" + strings.Join(slicex.Map(c.Parts(), Call.answer), "; ") + "]"
	case c.Request.Kind == Put && c.Request.RESP:
		return "done"
	case c.Request.Kind == Get && c.Request.RESP && r.Found:
		return fmt.Sprintf("%q", r.Value)
	case c.Request.Kind == Put:
		return fmt.Sprintf("v%d", r.Version)
	case c.Request.Kind == Increment:
		return fmt.Sprint(r.Number)
	case c.Request.Kind == Scan:
		return fmt.Sprintf("%d keys", len(r.Keys))
	case c.Request.Kind != Add && c.Request.Kind != Check && !r.Found:
		return "absent"
	case c.Request.Kind == Get && r.Age > 0:
		return fmt.Sprintf("%q v%d, age %s", r.Value, r.Version, r.Age)
	case c.Request.Kind == Get:
		return fmt.Sprintf("%q v%d", r.Value, r.Version)
	}
	return "done"
}

// String shows the whole call to people.
func (c Call) String() string {
	return fmt.Sprintf("%.4fs-%.4fs %s: %s", c.Start.Seconds(), c.End.Seconds(), c.Via, c.Summary())
}
