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
	in := incident{name: "x", checks: []check{ratio("", "even", adapted, even, 0.9), ratio("", "off", adapted, unadapted, 1.5), ratio("", "scale", adapted, threeNodes, 1.6)}}
	table := &table{pairs: 3, ledger: filepath.Join(t.TempDir(), "rows")}
	var ran []string
	err := table.runPairs(t.Context(), in, 0, func(s side) (trial, error) {
		ran = append(ran, s.name)
		result := saturated(100)
		if s.withPrelude {
			result = saturated(200)
			result.prelude = new(saturated(400))
		}
		if s == threeNodes || s == unadapted && len(ran) == 2 {
			return trial{}, errors.New("a node exited")
		}
		return result, nil
	})
	if err != nil || len(table.broken) != 4 || len(ran) != 9 || slices.Contains(ran, even.name) {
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
	if ledger, err := os.ReadFile(table.ledger); err != nil || strings.Count(string(ledger), "\n") != 3 {
		t.Errorf("the file holds %s, %v", ledger, err)
	}
	parse(t, ratioChart(table.rows))
}

func TestARowSaysIfItWasMeasuredBeforeItHadSettled(t *testing.T) {
	late, endless := saturated(1), saturated(1)
	late.lateSteps, endless.response = 1, response{steps: 9, settled: never}
	var pairs []pair
	for _, over := range []trial{late, endless, saturated(1)} {
		pairs = append(pairs, pair{adapted: over, even: saturated(1)})
	}
	if r := ratio("", "", adapted, even, 0.9).row(pairs); r.Counted != 3 || r.Note != "(not settled in 2 of 3 pairs)" {
		t.Errorf("got %+v", r)
	}
}
