package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize"
)

// The terminal's own sixteen colours suit its background, whatever that is.
var (
	bold   = lipgloss.NewStyle().Bold(true).Render
	dim    = lipgloss.NewStyle().Faint(true).Render
	chosen = lipgloss.NewStyle().Reverse(true).Render
	heat   = lipgloss.NewStyle().Foreground(lipgloss.Yellow).Render
	remedy = lipgloss.NewStyle().Foreground(lipgloss.Cyan).Render
	good   = lipgloss.NewStyle().Foreground(lipgloss.Green).Render
	bad    = lipgloss.NewStyle().Foreground(lipgloss.Red).Render
)

const shownProblems = 3

// draw fills the screen exactly, however small it is.
func (s Screen) draw() string {
	lines := s.header()
	room := max(s.height-len(lines)-1, 0)
	body := make([]string, room)
	copy(body, s.body(room))
	return s.clip(first(slices.Concat(lines, body, []string{s.footer()}), s.height))
}

// Snapshot returns the overview without the heat map, for output that goes to a pipe.
func (s Screen) Snapshot() string {
	g := s.latest
	s.width = 200
	return s.clip(slices.Concat(s.header(), []string{""}, stack(s.nodes(len(g.Nodes)), s.busiest(max(len(g.Findings), 10)), s.remedies(len(g.Remedies)), s.restraints(len(g.Restraints)), s.events(10)))) + "\n"
}

func (s Screen) clip(lines []string) string {
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "…")
	}
	return strings.Join(lines, "\n")
}

func (s Screen) header() []string {
	g := s.latest
	health, load := good("healthy"), "load not known"
	if !g.Healthy {
		health = bad("NOT healthy")
	}
	if g.Measured {
		load = bold(count(g.OpsPerS)) + " ops/s"
	}
	problems := slices.Concat(g.Problems, g.Missing)
	if s.failure != "" {
		health, problems = bad("as of "+s.takenAt.Format(time.TimeOnly)), []string{"no answer: " + s.failure}
	}
	lines := []string{fmt.Sprintf("%s  %s  %s  nodes: %d  partitions: %d  %s", bold("Heatsink"), health, load, len(g.Nodes), g.PartitionCount, dim("cluster "+g.ClusterID))}
	for _, problem := range first(problems, shownProblems) {
		lines = append(lines, bad("! "+problem))
	}
	if activity := s.activity(); activity != "" {
		lines = append(lines, activity)
	}
	return lines
}

// activity names the counts that are not zero, and an upgrade that is under way.
func (s Screen) activity() string {
	var parts []string
	add := func(name string, n uint64) {
		if n > 0 {
			parts = append(parts, name+": "+count(float64(n)))
		}
	}
	add("waiting writes", s.latest.WaitingWrites)
	add("watchers", s.latest.Watchers)
	add("Redis connections", s.latest.RESPConnections)
	if u := s.latest.Upgrade; u != nil {
		parts = append(parts, remedy(fmt.Sprintf("upgrade to version %d: %d of %d nodes", u.NewestVersion, u.UpgradedNodes, u.Nodes)), dim(u.WaitsFor))
	}
	return strings.Join(parts, "  ")
}

func (s Screen) footer() string {
	var parts []string
	for v, name := range viewNames {
		style := dim
		if view(v) == s.view {
			style = chosen
		}
		parts = append(parts, style(fmt.Sprintf(" %d %s ", v+1, name)))
	}
	pause := dim("p pause")
	if s.paused {
		pause = chosen("p paused")
	}
	return fmt.Sprintf("%s  %s  %s  %s", strings.Join(parts, ""), dim("w "+span(windows[s.window])), pause, dim("q quit"))
}

func span(window time.Duration) string {
	if window > time.Hour {
		return fmt.Sprintf("%.0f h", window.Hours())
	}
	return fmt.Sprintf("%.0f min", window.Minutes())
}

func (s Screen) body(room int) []string {
	g := s.latest
	switch s.view {
	case mapView:
		return s.heatMap()
	case listsView:
		few := max((room-8)/8, 1)
		others := stack(s.items("TENANT", first(g.Tenants, few)), s.items("CALLER", first(g.Callers, few)), s.items("PARTITION", first(g.Partitions, few)), s.remedies(few), s.restraints(few))
		return stack(s.items("KEY", first(g.Keys, max(room-len(others)-2, 1))), others)
	case eventsView:
		return s.fullEvents(room)
	}
	above := stack(s.heatMap(), s.nodes(max(room/6, 3)), s.restraints(max(room/12, 1)))
	left := room - len(above) - 4 // two gaps and two titles
	above = stack(above, s.busiest(max(left/2, 1)), s.remedies(max(room/12, 1)))
	return stack(above, s.events(room-len(above)-2))
}

// mapRows is how many rows of the heat map fit.
func (s Screen) mapRows() int {
	if s.view == mapView {
		return min(max(s.height-2-mapFrameLines-shownProblems, 1), 256)
	}
	return min(max(s.height/2-7, 1), 32)
}

// stack puts a blank line between sections.
func stack(sections ...[]string) (lines []string) {
	for _, section := range sections {
		if len(lines) > 0 && len(section) > 0 {
			lines = append(lines, "")
		}
		lines = append(lines, section...)
	}
	return lines
}

func first[T any](list []T, most int) []T { return list[:min(len(list), max(most, 0))] }

// fit cuts or pads text to a number of cells.
func fit(text string, width int) string {
	text = ansi.Truncate(text, width, "…")
	return text + strings.Repeat(" ", max(width-ansi.StringWidth(text), 0))
}

func count(n float64) string { return humanize.Comma(int64(n + 0.5)) }
