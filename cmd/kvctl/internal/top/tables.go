package top

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/heatsink-kv/heatsink/internal/observe/summary"
)

// nodes returns the table of nodes. If not all fit, it shows those that are not live, and then the
// busiest.
func (s Screen) nodes(most int) []string {
	const form = "%-4v %s %s %7v %9s %s"
	all := slices.Clone(s.latest.Nodes)
	busiest, addressWidth := 1.0, len("ADDRESS")
	for _, n := range all {
		busiest, addressWidth = max(busiest, n.OpsPerS), min(max(addressWidth, len(n.Address)), 28)
	}
	more := ""
	if len(all) > most {
		more = fmt.Sprintf("(%d of %d)", most, len(all))
		slices.SortStableFunc(all, func(a, b summary.Node) int { return cmp.Compare(urgency(b), urgency(a)) })
	}
	lines := []string{dim(fmt.Sprintf(form, "NODE", fit("ADDRESS", addressWidth), fit("STATE", 10), "LEADERS", "OPS/S", more))}
	barWidth := min(max(s.width-addressWidth-35, 0), 40)
	for _, n := range first(all, most) {
		state := n.State
		if state != "live" {
			state = bad(state)
		} else if n.Controller {
			state = "controller"
		}
		bar := strings.Repeat("■", int(float64(barWidth)*n.OpsPerS/busiest))
		lines = append(lines, fmt.Sprintf(form, n.ID, fit(n.Address, addressWidth), fit(state, 10), n.Leaders, count(n.OpsPerS), dim(bar)))
	}
	return lines
}

func urgency(n summary.Node) float64 {
	if n.State != "live" {
		return math.Inf(1)
	}
	return n.OpsPerS
}

// busiest returns a table of everything that is hot, followed by the busiest other keys.
func (s Screen) busiest(most int) []string {
	g := s.latest
	if g.Measured && g.OpsPerS == 0 {
		return []string{dim("No traffic. To make some: kvctl bench viral-item")}
	}
	others := slices.DeleteFunc(slices.Clone(g.Keys), func(key summary.Item) bool { return slices.Contains(g.Findings, key) })
	items := first(slices.Concat(g.Findings, others), most)
	for i, item := range items {
		if item.Kind != "key" {
			items[i].Name = dim(item.Kind) + " " + item.Name
		}
	}
	return s.items("HOT OR BUSY", items)
}

func (s Screen) items(title string, items []summary.Item) []string {
	const form = "%s %8s %8s %5s  %s %s"
	nameWidth := s.nameWidth()
	lines := []string{dim(fmt.Sprintf(form, fit(title, nameWidth), "READS/S", "WRITES/S", "SHARE", fit("DIAGNOSIS", 17), "REMEDY"))}
	for _, item := range items {
		lines = append(lines, fmt.Sprintf(form, fit(item.Name+" "+dim(item.Where), nameWidth), count(item.ReadsPerS), count(item.WritesPerS),
			fmt.Sprintf("%.0f%%", 100*item.Share), heat(fit(cmp.Or(item.Diagnosis, "-"), 17)), remedy(cmp.Or(item.Remedy, "-"))))
	}
	return lines
}

// remedies returns the table of the remedies in force, if there are any.
func (s Screen) remedies(most int) []string {
	all := s.latest.Remedies
	if len(all) == 0 {
		return nil
	}
	title := "IN FORCE"
	if len(all) > most {
		title += fmt.Sprintf(" (%d of %d)", most, len(all))
	}
	const form = "%s %s %s"
	lines := []string{dim(fmt.Sprintf(form, fit(title, s.nameWidth()), fit("REMEDY", 13), "LASTS"))}
	for _, r := range first(all, most) {
		lines = append(lines, fmt.Sprintf(form, fit(dim(r.Kind)+" "+r.Name+" "+dim(r.Where), s.nameWidth()), remedy(fit(r.Remedy, 13)), r.Until))
	}
	return lines
}

// restraints returns the table of throttles and limits that are refusing calls, if there are any.
func (s Screen) restraints(most int) []string {
	if len(s.latest.Restraints) == 0 {
		return nil
	}
	const form = "%s %10s %12s  %s"
	lines := []string{dim(fmt.Sprintf(form, fit("HELD BACK", s.nameWidth()), "ADMITTED/S", "REFUSED/S", "BY"))}
	for _, r := range first(s.latest.Restraints, most) {
		lines = append(lines, fmt.Sprintf(form, fit(dim(r.Kind)+" "+r.Name+" "+dim(r.Where), s.nameWidth()), count(r.AdmittedPerS), count(r.RefusedPerS), remedy(r.By)))
	}
	return lines
}

// nameWidth is the width that a table has left for names, beside its columns of numbers.
func (s Screen) nameWidth() int { return min(max(s.width-57, 12), 60) }

// events gives each of the newest one line, and leaves the details to fullEvents.
func (s Screen) events(most int) []string {
	lines := []string{dim("EVENTS, newest first")}
	notable := slices.DeleteFunc(slices.Clone(s.latest.Events), func(event summary.Event) bool { return event.Detail })
	for _, event := range first(notable, most) {
		lines = append(lines, eventTitle(event)+": "+dim(event.Reason))
	}
	return lines
}

// fullEvents returns the steps under way, and then the events with their whole reasons.
func (s Screen) fullEvents(room int) (lines []string) {
	const indent = "          "
	for _, step := range s.latest.Steps {
		lines = append(lines, remedy("under way ")+step)
	}
	for _, event := range first(s.latest.Events, room) {
		lines = append(lines, eventTitle(event)+" "+heat(event.Diagnosis))
		for line := range strings.SplitSeq(ansi.Wrap(event.Reason, max(s.width-len(indent), 10), ""), "\n") {
			lines = append(lines, indent+dim(line))
		}
	}
	return lines
}

func eventTitle(event summary.Event) string {
	subject := event.Subject
	if event.Actor != "" {
		subject += ", by " + event.Actor
	}
	return fmt.Sprintf("%s  %s %s", event.Time.Local().Format(time.TimeOnly), toned(event.Tone, fit(event.Action, 14)), subject)
}

func toned(tone summary.Tone, text string) string {
	switch tone {
	case summary.Remedy:
		return remedy(text)
	case summary.Trouble:
		return bad(text)
	}
	return text
}
