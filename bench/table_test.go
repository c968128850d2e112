package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestABrokenTrialCostsOnlyTheFiguresThatNeedIt(t *testing.T) {
	in := incident{name: "x", checks: []check{overEven("", "even", adapted, 0.9), ratio("", "off", adapted, unadapted, 1.5), ratio("", "scale", adapted, threeNodes, 1.6)}}
	table := &table{pairs: 3, appendPath: filepath.Join(t.TempDir(), "rows")}
	var ran []string
	err := table.runPairs(t.Context(), in, func(s side) (trial, error) {
		ran = append(ran, s.name)
		result := saturated(100)
		if s == adapted {
			result = saturated(200)
			result.even = saturated(400).period
		}
		if s == threeNodes || s == unadapted && len(ran) == 2 {
			return trial{}, errors.New("a node exited")
		}
		return result, nil
	})
	if err != nil || len(table.broken) != 4 || len(ran) != 9 {
		t.Fatalf("ran %q, of which %d broke: %v", ran, len(table.broken), err)
	}
	whole, dented, lost := table.rows[0], table.rows[1], table.rows[2]
	if *whole.Figure != 0.5 || whole.Counted != 3 || whole.Note != "" {
		t.Errorf("with all its trials: %+v", whole)
	}
	if *dented.Figure != 2 || dented.Counted != 2 || !strings.Contains(dented.Note, "1 of 3") {
		t.Errorf("with one broken: %+v", dented)
	}
	if lost.Figure != nil || *lost.Met {
		t.Errorf("with all broken: %+v", lost)
	}
	if lines, err := os.ReadFile(table.appendPath); err != nil || strings.Count(string(lines), "\n") != 3 {
		t.Errorf("the file holds %s, %v", lines, err)
	}
	parse(t, ratioChart(table.rows))
}

func TestTheOtherBuildGetsEachRowAndIsComparedWithTheFirst(t *testing.T) {
	chosen, err := choose(incidents, []string{"viral-item"}, []string{"even"})
	if err != nil {
		t.Fatal(err)
	}
	first, other := saturated(300), saturated(100)
	first.even, other.even = saturated(200).period, saturated(400).period
	var figures []float64
	for _, r := range chosen[0].againstOtherBuild().rows([]pair{{adapted: first, adapted.onOtherBuild(): other}}) {
		figures = append(figures, *r.Figure)
	}
	if want := []float64{1.5, 0.25, 3, 0.5}; !slices.Equal(figures, want) {
		t.Errorf("the figures are %v, want %v", figures, want)
	}
}
