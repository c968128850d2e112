package main

import (
	"fmt"
	"io"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type (
	waitJSON struct {
		Tenant string `json:"tenant"`
		keyJSON
		WritesPerS  float64 `json:"writes_per_s"`
		SecondsPerS float64 `json:"seconds_per_s"`
	}
	intentJSON struct {
		AgeMs   float64     `json:"age_ms"`
		Writes  bool        `json:"writes"`
		Decider deciderJSON `json:"decider"`
	}
	deciderJSON struct {
		keyJSON
		Partition uint64 `json:"partition"`
		Leader    uint64 `json:"leader"`
	}
)

func jsonWait(w *pb.KeyWait) *waitJSON {
	if w == nil {
		return nil
	}
	return &waitJSON{w.Tenant, jsonKey(string(w.Key)), w.WritesPerS, w.SecondsPerS}
}

func jsonIntent(i *pb.IntentStatus) *intentJSON {
	if i == nil {
		return nil
	}
	return &intentJSON{i.Age.AsDuration().Seconds() * 1000, i.Writes, deciderJSON{jsonKey(string(i.DeciderKey)), i.DeciderPartition, i.DeciderLeader}}
}

func meanWait(w *pb.KeyWait) time.Duration {
	if w.WritesPerS == 0 {
		return 0
	}
	return time.Duration(w.SecondsPerS / w.WritesPerS * float64(time.Second)).Round(100 * time.Microsecond)
}

// waitTable shows the keys that writes have waited for, because transactions held them.
func waitTable(w io.Writer, waits []*pb.KeyWait) {
	if len(waits) == 0 {
		return
	}
	row(w)
	row(w, "HELD BY TRANSACTIONS", "TENANT", "WAITS/S", "MEAN WAIT", "WAITED/S")
	for _, wait := range waits {
		row(w, string(wait.Key), wait.Tenant, fmt.Sprintf("%.1f", wait.WritesPerS), meanWait(wait).String(), fmt.Sprintf("%.3fs", wait.SecondsPerS))
	}
}

func explainTransactions(w io.Writer, e *pb.ExplainResponse) {
	switch i := e.Intent; {
	case e.IntentUnknown:
		row(w, "Its leader did not say whether a transaction holds it.")
	case i == nil:
		row(w, "It has no intent: no transaction holds it now.")
	default:
		verb := "read"
		if i.Writes {
			verb = "write"
		}
		linef(w, "It has an intent to %s it, which is %s old. Partition %s decides that transaction, at key %q, and its leader is node %s.",
			verb, i.Age.AsDuration().Round(time.Millisecond), id(i.DeciderPartition), i.DeciderKey, id(i.DeciderLeader))
	}
	if e.Wait != nil {
		linef(w, "Lately %.1f writes a second have waited for transactions that held it, for %s on average.", e.Wait.WritesPerS, meanWait(e.Wait))
	}
}
