package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"strings"
)

// Colours that stay apart for the colour-blind. A chart has its own background, so it can be
// read on a dark page too.
const (
	ink, faint, rule = "#1f2328", "#59636e", "#d1d9e0"
	blue, orange     = "#0072b2", "#d55e00"
)

// drawing is an SVG image. Its origin is at the top left.
type drawing struct {
	title         string
	width, height float64
	body          strings.Builder
}

func (d *drawing) text(x, y float64, anchor, colour, text string) {
	fmt.Fprintf(&d.body, `<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, html.EscapeString(text))
}

// stroke draws a line through points that are given as x, y, x, y and so on.
func (d *drawing) stroke(colour string, width float64, points ...float64) {
	fmt.Fprintf(&d.body, `<polyline fill="none" stroke="%s" stroke-width="%g" stroke-linejoin="round" points="%s"/>`+"\n", colour, width, strings.Trim(fmt.Sprintf("%.1f", points), "[]"))
}

func (d *drawing) String() string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%[1]g" height="%[2]g" viewBox="0 0 %[1]g %[2]g" font-family="sans-serif" font-size="13">
<title>%[3]s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold" fill="%[4]s">%[3]s</text>
%[5]s</svg>
`, d.width, d.height, html.EscapeString(d.title), ink, &d.body)
}

func (d *drawing) save(path string) error { return os.WriteFile(path, []byte(d.String()), 0o644) }

// ticks returns round numbers from 0 to at least most.
func ticks(most float64) []float64 {
	const intervals = 6
	most = max(most, 1)
	unit := math.Pow(10, math.Floor(math.Log10(most/intervals)))
	step := unit
	for _, factor := range []float64{2, 5, 10} {
		if step*intervals < most {
			step = unit * factor
		}
	}
	marks := []float64{0}
	for marks[len(marks)-1] < most {
		marks = append(marks, step*float64(len(marks)))
	}
	return marks
}

func timelineChart(s story) *drawing {
	const left, right, top, bottom = 72, 690, 60, 320
	d := &drawing{title: s.title, width: 800, height: 370}
	seconds, most := 1.0, 0.0
	for _, l := range s.lines {
		seconds, most = max(seconds, float64(len(l.opsPerS))), slices.Max(append([]float64{most}, l.opsPerS...))
	}
	rates := ticks(most)
	x := func(second float64) float64 { return left + (right-left)*second/seconds }
	y := func(rate float64) float64 { return bottom - (bottom-top)*rate/rates[len(rates)-1] }
	for _, rate := range rates {
		d.stroke(rule, 1, left, y(rate), right, y(rate))
		d.text(left-8, y(rate)+4, "end", faint, fmt.Sprintf("%.6g", rate))
	}
	for _, second := range slices.DeleteFunc(ticks(seconds), func(t float64) bool { return t > seconds }) {
		d.text(x(second), bottom+18, "middle", faint, fmt.Sprintf("%.6g s", second))
	}
	onset := x(s.onset.Seconds())
	d.stroke(faint, 1, onset, top-12, onset, bottom)
	d.text(onset-6, top-6, "end", faint, "even load")
	d.text(onset+6, top-6, "start", faint, "the incident")

	var labelled []float64
	for i, l := range s.lines {
		colour := []string{blue, orange}[i%2]
		var points []float64
		for second, rate := range l.opsPerS {
			points = append(points, x(float64(second)+0.5), y(rate))
		}
		if len(points) == 0 {
			continue
		}
		d.stroke(colour, 2.5, points...)
		labelY := points[len(points)-1] + 4
		if len(labelled) > 0 && math.Abs(labelY-labelled[0]) < 16 {
			labelY = labelled[0] + math.Copysign(16, labelY-labelled[0])
		}
		labelled = append(labelled, labelY)
		d.text(right+6, labelY, "start", colour, l.name)
		for _, step := range l.steps {
			d.stroke(colour, 2, x(step.at.Seconds()), bottom-10, x(step.at.Seconds()), bottom)
		}
		if len(l.steps) > 0 {
			d.note(colour, "Marks are the cluster's steps: "+summarize(l.steps))
		}
		if l.flaw != "" {
			d.note(colour, fmt.Sprintf("The run with %s does not count: %s", l.name, l.flaw))
		}
	}
	return d
}

// note adds a line at the foot.
func (d *drawing) note(colour, text string) {
	d.text(16, d.height-8, "start", colour, text)
	d.height += 18
}

// summarize counts the actions, in the order in which each first came.
func summarize(steps []step) string {
	var actions []string
	counts := map[string]int{}
	for _, s := range steps {
		if counts[s.action]++; counts[s.action] == 1 {
			actions = append(actions, s.action)
		}
	}
	for i, action := range actions {
		if counts[action] > 1 {
			actions[i] = fmt.Sprintf("%d × %s", counts[action], action)
		}
	}
	return strings.Join(actions, ", ")
}

// ratioChart has a bar for each ratio of throughputs.
func ratioChart(rows []row) *drawing {
	const left, right, top, pitch = 500, 830, 56, 24
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.isThroughput || r.Figure == nil || r.Min == nil || r.Max == nil })
	bottom := top + pitch*float64(len(rows))
	d := &drawing{title: "Throughput ratios: the median of the pairs, and their spread", width: 940, height: bottom + 48}
	most := 0.0
	for _, r := range rows {
		if most = max(most, *r.Max); r.Target != nil {
			most = max(most, *r.Target)
		}
	}
	marks := ticks(most)
	x := func(ratio float64) float64 { return left + (right-left)*ratio/marks[len(marks)-1] }
	for _, mark := range marks {
		d.stroke(rule, 1, x(mark), top, x(mark), bottom)
		d.text(x(mark), bottom+16, "middle", faint, fmt.Sprintf("%.6g×", mark))
	}
	for i, r := range rows {
		y, colour, label := top+pitch*(float64(i)+0.5), blue, formatFigure(r.Figure)
		if r.Counted == 0 {
			colour, label = rule, label+", not counted"
		} else if r.Met != nil && !*r.Met {
			colour, label = orange, label+", missed"
		}
		d.text(left-10, y+4, "end", ink, r.Name)
		d.stroke(colour, 14, left, y, x(*r.Figure), y)
		d.stroke(ink, 1, x(*r.Min), y, x(*r.Max), y)
		if r.Target != nil {
			d.stroke(ink, 2, x(*r.Target), y-10, x(*r.Target), y+10)
		}
		d.text(right+8, y+4, "start", ink, label)
	}
	d.note(faint, "An upright mark is the target.")
	return d
}
