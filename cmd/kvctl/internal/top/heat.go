package top

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/heatsink-kv/heatsink/internal/observe/summary"
)

// mapFrameLines counts the heat map's lines that are not rows: the events above, and the times
// below.
const mapFrameLines = 2

// shades differ in shape as well as colour, for terminals that have none.
var shades = []string{" ", shade("·", "60"), shade("░", "61"), shade("░", "133"), shade("▒", "168"), shade("▒", "203"), shade("▓", "208"), shade("█", "220")}

// noData fills the time before the history begins, and its gaps.
var noData = dim("-")

func shade(glyph, colour string) string {
	return lipgloss.NewStyle().Foreground(lipgloss.Color(colour)).Render(glyph)
}

// timeline maps the window onto a number of cells.
type timeline struct {
	start time.Time
	cell  time.Duration
	cells int
}

func (t timeline) cellAt(at time.Time) int { return int(at.Sub(t.start) / t.cell) }

func (s Screen) heatMap() []string {
	m := s.latest.Map
	if len(m.Rows) == 0 {
		return nil
	}
	labelWidth := min(s.width/3, 36)
	cells := max(s.width-labelWidth-1, 1)
	end := m.Start.Add(time.Duration(m.Columns) * m.Step())
	t := timeline{end.Add(-s.shownWindow), s.shownWindow / time.Duration(cells), cells}
	lines := []string{dim(fit("KEYS OVER TIME", labelWidth)) + " " + flags(m.Marks, t)}
	for i, row := range m.Rows {
		style := dim
		if row.HotKey {
			style = heat
		}
		lines = append(lines, style(fit(shorten(row.First, labelWidth), labelWidth))+dim("│")+heatRow(m, i, t))
	}
	from, to := t.start.Local().Format(time.TimeOnly), end.Local().Format(time.TimeOnly)
	return append(lines, dim(fit("", labelWidth)+"└"+from+" "+strings.Repeat("─", max(cells-len(from)-len(to)-2, 0))+" "+to))
}

// shorten cuts the middle, since keys tend to differ at their ends.
func shorten(text string, width int) string {
	excess := ansi.StringWidth(text) - width
	if excess <= 0 {
		return text
	}
	return ansi.Truncate(text, width/2, "") + ansi.TruncateLeft(text, width/2+excess+1, "…")
}

// heatRow gives each cell the hottest of the columns that it covers.
func heatRow(m summary.Map, row int, t timeline) string {
	cells := slices.Repeat([]string{noData}, t.cells)
	for i := range cells {
		since := t.start.Add(time.Duration(i) * t.cell).Sub(m.Start)
		last := min(int((since+t.cell-1)/m.Step()), m.Columns-1)
		first := min(max(int(since/m.Step()), 0), last)
		if since+t.cell > 0 && !slices.ContainsFunc(m.Gaps, func(g summary.Gap) bool { return g.First <= first && last < g.End }) {
			most := slices.Max(m.Rows[row].Heat[first : last+1])
			cells[i] = shades[int(math.Ceil(math.Pow(float64(most/m.Peak), 0.4)*float64(len(shades)-1)))]
		}
	}
	for _, mark := range m.Marks {
		if at := t.cellAt(mark.Time); mark.Weight >= summary.RemedyWeight && mark.FirstRow <= row && row < mark.EndRow && at >= 0 && at < t.cells {
			cells[at] = remedy("◆")
		}
	}
	return strings.Join(cells, "")
}

// flags labels the events on the timeline, each to the left of its time. If not all labels fit,
// important events win, and then later ones.
func flags(marks []summary.Mark, t timeline) string {
	const free = " "
	cells := slices.Repeat([]string{free}, t.cells)
	byWeight := slices.SortedStableFunc(slices.Values(marks), func(a, b summary.Mark) int { return cmp.Compare(a.Weight, b.Weight) })
	for _, mark := range slices.Backward(byWeight) {
		flag := mark.Action + "▾"
		end := t.cellAt(mark.Time) + 1
		start := end - ansi.StringWidth(flag)
		if mark.Weight != summary.Unnamed && start >= 0 && end <= t.cells && !slices.ContainsFunc(cells[start:end], func(cell string) bool { return cell != free }) {
			clear(cells[start:end])
			cells[start] = toned(mark.Tone, flag)
		}
	}
	return strings.Join(cells, "")
}
