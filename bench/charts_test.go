package main

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

type parsedChart struct {
	Texts []string `xml:"text"`
	Lines []struct {
		Colour string `xml:"stroke,attr"`
		Points string `xml:"points,attr"`
	} `xml:"polyline"`
}

func parse(t *testing.T, d *drawing) (chart parsedChart) {
	t.Helper()
	if err := xml.Unmarshal([]byte(d.String()), &chart); err != nil || strings.Contains(d.String(), "NaN") {
		t.Fatalf("%v in\n%s", err, d)
	}
	return chart
}

func TestATimelineIsToScaleAndOwnsUpToAFlaw(t *testing.T) {
	chart := parse(t, timelineChart(story{title: "a <b>", onset: time.Second, lines: []line{
		{name: "on", opsPerS: []float64{0, 500, 1000}, steps: []step{{time.Second, "split"}, {2 * time.Second, "split"}}},
		{name: "off", opsPerS: []float64{0, 0, 0}, flaw: "the machine was busy"},
	}}))
	for _, want := range []string{"a <b>", "2 × split", "does not count: the machine was busy"} {
		if !slices.ContainsFunc(chart.Texts, func(text string) bool { return strings.Contains(text, want) }) {
			t.Errorf("%q is not among %q", want, chart.Texts)
		}
	}
	var x, none, half, full float64
	for _, l := range chart.Lines {
		if l.Colour == blue && full == 0 {
			_, _ = fmt.Sscan(l.Points, &x, &none, &x, &half, &x, &full) // zeros fail below
		}
	}
	if full >= none || none-half != half-full {
		t.Errorf("0, 500 and 1000 are at heights %v, %v and %v", none, half, full)
	}
}

func TestTheRatioChartShowsMissesAndOnlyThroughput(t *testing.T) {
	in := incident{name: "put", checks: []check{uncapped("", "fast", oneClient, etcdOneClient, 3), oneCallerCheck()}}
	trials := pair{}
	for i, s := range in.sides() {
		trials[s] = trial{period: period{opsPerS: float64(200 - 100*i)}, p50Ms: 1}
	}
	texts := strings.Join(parse(t, ratioChart(in.rows([]pair{trials}))).Texts, "\n")
	if !strings.Contains(texts, "put: fast\n2.00, missed") || strings.Contains(texts, "p50") {
		t.Errorf("the chart says\n%s", texts)
	}
}
