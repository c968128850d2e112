package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

type bound string

const (
	// unbound marks a comparison, which is reported and has no target.
	unbound bound = ""
	atLeast bound = "at least"
	atMost  bound = "at most"
)

// row is a check's result. A figure is null for something that never happened, or
// was not measured.
type row struct {
	Name   string   `json:"name"`
	Figure *float64 `json:"figure"` // the median of the pairs, or the worst if it must always hold
	Target *float64 `json:"target"` // null, like met, for a mere comparison
	Met    *bool    `json:"met"`
	Bound  bound    `json:"bound,omitzero"`
	Min    *float64 `json:"min"`
	Max    *float64 `json:"max"`
	// Counted is the number of valid pairs. With none, the figure is of the invalid
	// ones, and meets no target.
	Counted int       `json:"counted"`
	Note    string    `json:"note,omitempty"`
	Sides   []sideRow `json:"sides,omitempty"`

	isThroughput bool
}

// sideRow is one side's trial in the median pair.
type sideRow struct {
	Name        string    `json:"name"`
	Detail      string    `json:"detail,omitempty"`
	OpsPerS     float64   `json:"ops_per_s,omitzero"`
	EvenOpsPerS float64   `json:"even_ops_per_s,omitzero"` // before the onset
	Rate        float64   `json:"rate,omitzero"`           // offered, if it was fixed
	P50Ms       float64   `json:"p50_ms,omitzero"`
	P99Ms       float64   `json:"p99_ms,omitzero"`
	AloneP99Ms  float64   `json:"alone_p99_ms,omitzero"`
	CPUMicros   float64   `json:"cpu_us_per_op,omitzero"`
	NodeShares  []float64 `json:"node_shares,omitempty"`
	Seconds     float64   `json:"seconds,omitzero"`
	MemoryMiB   float64   `json:"memory_mib,omitzero"`
}

func (t trial) row(name string) sideRow {
	return sideRow{
		Name: name, Detail: t.detail, OpsPerS: math.Round(t.opsPerS), EvenOpsPerS: math.Round(t.even.opsPerS), Rate: math.Round(t.rate),
		P50Ms: t.p50Ms, P99Ms: t.p99Ms, AloneP99Ms: t.alone.p99Ms, NodeShares: t.shares,
		CPUMicros: *finite(t.cpuMicros), Seconds: *finite(t.took.Seconds()), MemoryMiB: *finite(float64(t.memoryBytes) / mebibyte),
	}
}

func (s sideRow) String() string {
	var parts []string
	if s.Detail != "" {
		parts = append(parts, s.Detail)
	}
	add := func(format string, figure float64) {
		if figure != 0 {
			parts = append(parts, fmt.Sprintf(format, figure))
		}
	}
	add("%.0f ops/s", s.OpsPerS)
	add("%.0f offered", s.Rate)
	add("%.0f under even load", s.EvenOpsPerS)
	if s.NodeShares != nil {
		parts = append(parts, "shares "+formatShares(s.NodeShares))
	}
	add("p50 %.2f ms", s.P50Ms)
	add("p99 %.1f ms", s.P99Ms)
	add("%.1f ms alone", s.AloneP99Ms)
	add("%.1f µs of CPU each", s.CPUMicros)
	add("%.3f s", s.Seconds)
	add("%.2f MiB", s.MemoryMiB)
	return strings.Join(parts, ", ")
}

func (in incident) rows(pairs []pair) []row {
	var rows []row
	for _, c := range in.checks {
		r := c.row(pairs)
		r.Name = in.name + ": " + c.title
		rows = append(rows, r)
	}
	return rows
}

func (c check) row(pairs []pair) row {
	r := row{Bound: c.bound, isThroughput: c.throughput}
	if c.bound != unbound {
		r.Target, r.Met = &c.target, new(false)
	}
	// Each element has one pair's trials, in the order of the check's sides.
	var finished, valid [][]trial
	var flawed string
	for _, p := range pairs {
		if trials := p.of(c.sides); trials != nil {
			finished = append(finished, trials)
			if flaw := c.flaw(trials); flaw != "" {
				flawed = fmt.Sprintf("(not counted: %s)", flaw)
			} else {
				valid = append(valid, trials)
			}
		}
	}
	allFinished := len(finished) == len(pairs)
	if r.Note = flawed; !allFinished {
		r.Note = strings.TrimSpace(fmt.Sprintf("(%d of %d pairs were not finished) %s", len(pairs)-len(finished), len(pairs), flawed))
	}
	if len(finished) == 0 {
		return r
	}
	used := finished
	if r.Counted = len(valid); r.Counted > 0 && !c.worst {
		used = valid
	}
	slices.SortFunc(used, func(a, b []trial) int { return cmp.Compare(c.figure(a), c.figure(b)) })
	n := len(used)
	figure := (c.figure(used[(n-1)/2]) + c.figure(used[n/2])) / 2
	if c.worst {
		figure = c.figure(used[n-1])
	}
	r.Figure, r.Min, r.Max = finite(figure), finite(c.figure(used[0])), finite(c.figure(used[n-1]))
	// A figure that must hold in every pair is not shown by only some of them.
	if c.bound != unbound && r.Counted > 0 && r.Figure != nil && (!c.worst || allFinished) {
		r.Met = new(c.bound == atLeast && figure >= c.target || c.bound == atMost && figure <= c.target)
	}
	for i, s := range c.sides {
		r.Sides = append(r.Sides, used[n/2][i].row(s.name))
	}
	return r
}

// flaw says why a pair's trials do not count for this check, if they do not.
func (c check) flaw(trials []trial) string {
	for i, t := range trials {
		flaw := t.failure
		if c.throughput && !c.uncapped {
			flaw = cmp.Or(flaw, t.unsaturated(c.ofEven))
		} else if t.rate > 0 {
			flaw = cmp.Or(flaw, t.crowded())
		}
		if flaw != "" {
			return c.sides[i].name + ": " + flaw
		}
	}
	if c.void != nil {
		return c.void(trials)
	}
	return ""
}

func finite(figure float64) *float64 {
	if math.IsInf(figure, 0) || math.IsNaN(figure) {
		return nil
	}
	return new(math.Round(figure*1000) / 1000)
}

func formatFigure(figure *float64) string {
	if figure == nil {
		return "none"
	}
	return fmt.Sprintf("%.2f", *figure)
}

func formatShares(shares []float64) string {
	var percents []string
	for _, share := range shares {
		percents = append(percents, fmt.Sprintf("%.0f", 100*share))
	}
	return strings.Join(percents, "/") + "%"
}

// appendRows does nothing if path is empty.
func appendRows(path string, rows []row) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	for _, r := range rows {
		err = errors.Join(err, json.NewEncoder(file).Encode(r))
	}
	return errors.Join(err, file.Close())
}

func printRows(w io.Writer, rows []row, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rows)
	}
	lines := []string{"ROW\tFIGURE\tSPREAD\tPAIRS\tTARGET\tMET\tSIDES"}
	for _, r := range rows {
		target, met := "-", "-"
		if r.Met != nil {
			target, met = fmt.Sprintf("%s %g", r.Bound, *r.Target), map[bool]string{true: "yes", false: "NO"}[*r.Met]
		}
		var sides []string
		for _, s := range r.Sides {
			sides = append(sides, s.String())
		}
		lines = append(lines, fmt.Sprintf("%s\t%s\t%s to %s\t%d\t%s\t%s\t%s", r.Name, formatFigure(r.Figure), formatFigure(r.Min), formatFigure(r.Max),
			r.Counted, target, met, strings.TrimSpace(strings.Join(sides, " ÷ ")+" "+r.Note)))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, strings.Join(lines, "\n")+"\n")
	return cmp.Or(err, table.Flush())
}
