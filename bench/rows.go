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

// sideRow is the median trial of one side.
type sideRow struct {
	Name        string    `json:"name"`
	OpsPerS     float64   `json:"ops_per_s,omitzero"`
	EvenOpsPerS float64   `json:"even_ops_per_s,omitzero"` // before the onset
	Rate        float64   `json:"rate,omitzero"`           // offered, if it was fixed
	P50Ms       float64   `json:"p50_ms,omitzero"`
	P99Ms       float64   `json:"p99_ms,omitzero"`
	AloneP99Ms  float64   `json:"alone_p99_ms,omitzero"`
	NodeShares  []float64 `json:"node_shares,omitempty"`
	Seconds     float64   `json:"seconds,omitzero"`
	MemoryMiB   float64   `json:"memory_mib,omitzero"`
}

func (t trial) row(name string) sideRow {
	return sideRow{
		Name: name, OpsPerS: math.Round(t.opsPerS), EvenOpsPerS: math.Round(t.even.opsPerS), Rate: math.Round(t.rate),
		P50Ms: t.p50Ms, P99Ms: t.p99Ms, AloneP99Ms: t.alone.p99Ms, NodeShares: t.shares,
		Seconds: *finite(t.took.Seconds()), MemoryMiB: *finite(float64(t.memoryBytes) / mebibyte),
	}
}

func (s sideRow) String() string {
	var parts []string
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
	ran := len(pairs)
	pairs = slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool { return !c.hasSides(p) })
	if c.bound != unbound {
		r.Target, r.Met = &c.target, new(false)
	}
	var unfinished string
	if len(pairs) < ran {
		unfinished = fmt.Sprintf("(%d of %d pairs were not finished)", ran-len(pairs), ran)
	}
	if r.Note = unfinished; len(pairs) == 0 {
		return r
	}
	var valid []pair
	for _, p := range pairs {
		if flaw := c.flaw(p); flaw != "" {
			r.Note = strings.TrimSpace(fmt.Sprintf("%s (not counted: %s)", unfinished, flaw))
		} else {
			valid = append(valid, p)
		}
	}
	if r.Counted = len(valid); r.Counted > 0 && !c.worst {
		pairs = valid
	}

	var figures []float64
	for _, p := range pairs {
		figures = append(figures, c.figure(c.trials(p)))
	}
	slices.Sort(figures)
	median := (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
	if c.worst {
		median = figures[len(figures)-1]
	}
	r.Figure, r.Min, r.Max = finite(median), finite(figures[0]), finite(figures[len(figures)-1])
	if c.bound != unbound {
		// What must hold in every pair is not shown by those that were left.
		shown := r.Counted > 0 && (!c.worst || unfinished == "")
		r.Met = new(shown && r.Figure != nil && (c.bound == atLeast && median >= c.target || c.bound == atMost && median <= c.target))
	}
	if c.throughput || c.sides[0].pace > 0 || len(c.sides) > 1 {
		for _, s := range c.sides {
			byThroughput := slices.SortedFunc(slices.Values(pairs), func(a, b pair) int {
				return cmp.Or(cmp.Compare(a[s].took, b[s].took), cmp.Compare(a[s].opsPerS, b[s].opsPerS))
			})
			r.Sides = append(r.Sides, byThroughput[len(pairs)/2][s].row(s.name))
		}
	}
	return r
}

func (c check) hasSides(p pair) bool {
	return !slices.ContainsFunc(c.sides, func(s side) bool {
		_, ran := p[s]
		return !ran
	})
}

func (c check) trials(p pair) (trials []trial) {
	for _, s := range c.sides {
		trials = append(trials, p[s])
	}
	return trials
}

// flaw says why a pair does not count for this check, if it does not.
func (c check) flaw(p pair) string {
	for _, s := range c.sides {
		flaw := p[s].failure
		if c.throughput && !c.uncapped {
			flaw = cmp.Or(flaw, p[s].unsaturated())
		} else if s.pace > 0 {
			flaw = cmp.Or(flaw, p[s].crowded())
		}
		if flaw != "" {
			return s.name + ": " + flaw
		}
	}
	if c.void != nil {
		return c.void(c.trials(p))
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
