package main

import (
	"io"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type recoveryJSON struct {
	Done         bool          `json:"done"`
	Incarnation  uint64        `json:"incarnation"`
	Lost         []uint64      `json:"lost"`
	Survivors    []uint64      `json:"survivors"`
	Kept         uint32        `json:"kept"`
	Rebuilt      []rebuiltJSON `json:"rebuilt"`
	Transactions []inDoubtJSON `json:"transactions_in_doubt"`
	Warnings     []string      `json:"warnings"`
}

type rebuiltJSON struct {
	Partition uint64     `json:"partition"`
	Source    uint64     `json:"source"`
	Start     boundJSON  `json:"start"`
	End       boundJSON  `json:"end"`
	Node      uint64     `json:"node"`
	Loss      string     `json:"loss"`
	AsOf      *time.Time `json:"as_of"`
}

type inDoubtJSON struct {
	Keys      []boundJSON `json:"keys"`
	Committed bool        `json:"committed"`
}

// losses names each kind of loss for JSON, and for people.
var losses = map[pb.RebuiltPartition_Loss]struct{ name, words string }{
	pb.RebuiltPartition_LOSS_NONE:          {"none", "nothing"},
	pb.RebuiltPartition_LOSS_LATEST_WRITES: {"latest-writes", "perhaps its latest writes"},
	pb.RebuiltPartition_LOSS_EVERYTHING:    {"everything", "EVERYTHING: no copy is left"},
}

func jsonAddress(address []byte) boundJSON {
	tenant, lane, key := keyspace.Address(address).Decode()
	return boundJSON{string(tenant), uint32(lane), jsonKey(string(key))}
}

func jsonRecovery(plan *pb.RecoveryPlan, done bool) recoveryJSON {
	return recoveryJSON{
		Done: done, Incarnation: plan.GetIncarnation(), Lost: listJSON(plan.GetLost()), Survivors: listJSON(plan.GetSurvivors()), Kept: plan.GetKept(),
		Rebuilt: each(plan.GetRebuilt(), func(p *pb.RebuiltPartition) rebuiltJSON {
			rebuilt := rebuiltJSON{Partition: p.Partition, Source: p.Source, Start: jsonAddress(p.Start), End: jsonAddress(p.End), Node: p.Node, Loss: losses[p.Loss].name}
			if p.LastWriteTime != 0 {
				rebuilt.AsOf = new(time.Unix(0, p.LastWriteTime).UTC())
			}
			return rebuilt
		}),
		Transactions: each(plan.GetTransactions(), func(t *pb.TransactionInDoubt) inDoubtJSON {
			return inDoubtJSON{each(t.Addresses, jsonAddress), t.Committed}
		}),
		Warnings: listJSON(plan.GetWarnings()),
	}
}

func printRecoveryPlan(w io.Writer, plan *pb.RecoveryPlan) {
	nodes := func(ids []uint64) string { return orDash(strings.Join(each(ids, id), ",")) }
	linef(w, "Plan for incarnation %d. Lost nodes: %s. Survivors: %s. Partitions that have a majority and go on as they are: %s.",
		plan.GetIncarnation(), nodes(plan.GetLost()), nodes(plan.GetSurvivors()), count(plan.GetKept()))
	row(w)
	row(w, "PARTITION", "BECOMES", "START", "END", "ON NODE", "AS OF", "LOSES")
	for _, p := range plan.GetRebuilt() {
		cells := []string{id(p.Source), id(p.Partition), keyspace.Address(p.Start).String(), keyspace.Address(p.End).String()}
		if keyspace.PartitionID(p.Partition) == keyspace.SystemPartition {
			cells = []string{"system", "system", "-", "-"}
		}
		asOf := "-"
		if p.LastWriteTime != 0 {
			asOf = clock(time.Unix(0, p.LastWriteTime))
		}
		row(w, append(cells, id(p.Node), asOf, losses[p.Loss].words)...)
	}
	row(w)
	if len(plan.GetTransactions()) == 0 {
		linef(w, "No transaction is known to be in doubt.")
	} else {
		linef(w, "These transactions are in doubt, and may take effect for only some of their keys:")
	}
	for _, t := range plan.GetTransactions() {
		outcome := "to be aborted"
		if t.Committed {
			outcome = "committed"
		}
		linef(w, "  %s: %s", outcome, strings.Join(each(slicex.Texts[keyspace.Address](t.Addresses), keyspace.Address.String), ", "))
	}
	for _, warning := range plan.GetWarnings() {
		linef(w, "%s", warning)
	}
	linef(w, "Keep the lost nodes switched off. Each stops for good when it meets a survivor, but among themselves they could serve old data.")
	row(w)
}
