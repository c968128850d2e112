package top

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var noon = time.Date(2026, 3, 9, 12, 0, 0, 0, time.UTC)

func busySummary(columns, stepSeconds int) *summary.Summary {
	key := summary.Item{Kind: "key", Name: strings.Repeat("熱い", 99), Where: "shop", Share: 0.9, Diagnosis: "read-hot-key", Remedy: "spread-reads"}
	return &summary.Summary{
		Measured: true, OpsPerS: 9000, Problems: []string{"node 2 is down"},
		Nodes:    []summary.Node{{ID: 1, State: "live", OpsPerS: 9000}, {ID: 2, State: "down"}},
		Findings: []summary.Item{key}, Keys: []summary.Item{key},
		Restraints: []summary.Restraint{{By: "throttle", Kind: "caller", Name: "bot", Where: "shop", RefusedPerS: 1234}},
		Events:     []summary.Event{{Time: noon, Action: "spread-reads", Reason: strings.Repeat("It is hot. ", 40)}},
		Map: summary.Map{
			Start: noon, StepSeconds: float64(stepSeconds), Columns: columns, Peak: 9,
			Rows:  []summary.Row{{First: key.Name, Heat: slices.Repeat([]float32{9}, columns)}},
			Marks: []summary.Mark{{Time: noon, Action: "spread-reads", Tone: summary.Remedy, Weight: summary.RemedyWeight, EndRow: 1}},
		},
	}
}

func showing(g *summary.Summary) Screen {
	s, _, _ := New(func(*pb.HeatMapRequest) (*summary.Summary, error) { return g, nil }, time.Second)
	return s
}

func TestEveryViewFillsAnyScreenExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := showing(busySummary(rapid.IntRange(1, 150).Draw(t, "columns"), rapid.IntRange(1, 24).Draw(t, "step")))
		s.width, s.height = rapid.IntRange(1, 300).Draw(t, "width"), rapid.IntRange(1, 80).Draw(t, "height")
		s.view, s.shownWindow = view(rapid.IntRange(0, int(views)-1).Draw(t, "view")), rapid.SampledFrom(windows).Draw(t, "window")
		lines := strings.Split(s.draw(), "\n")
		if len(lines) != s.height || slices.ContainsFunc(lines, func(line string) bool { return ansi.StringWidth(line) > s.width }) {
			t.Fatalf("it does not fit:\n%s", s.draw())
		}
	})
}

func TestASmallTerminalShowsWhatIsHotAndHeldBack(t *testing.T) {
	s := showing(busySummary(60, 1))
	s.latest.Map.Rows = slices.Repeat(s.latest.Map.Rows, Screen{height: 24}.mapRows())
	s.width, s.height = 80, 24
	for _, want := range []string{"spread-reads▾", "read-hot-key", "caller bot", "1,234", "throttle", "down"} {
		if shown := ansi.Strip(s.draw()); !strings.Contains(shown, want) {
			t.Errorf("no %q in:\n%s", want, shown)
		}
	}
}

func TestARemedyIsNamedBeforeItsMoves(t *testing.T) {
	marks := []summary.Mark{
		{Time: noon.Add(20 * time.Second), Action: "bucket", Weight: summary.RemedyWeight},
		{Time: noon.Add(22 * time.Second), Action: "move-leader", Weight: summary.MoveWeight},
	}
	if got, want := flags(marks, timeline{noon, time.Second, 25}), "              bucket▾    "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFailureLeavesTheLastSummaryMarkedAsOld(t *testing.T) {
	var model tea.Model = showing(busySummary(60, 1))
	model, next := model.Update(answer{err: errors.New("gone\x1b")})
	shown := ansi.Strip(model.View().Content)
	if next == nil || !strings.Contains(shown, `no answer: gone\x1b`) || !strings.Contains(shown, "as of") || !strings.Contains(shown, "read-hot-key") {
		t.Errorf("it asks again: %t, and shows:\n%s", next != nil, shown)
	}
}

func TestAnIdleClusterStillShowsItsRemediesAndClients(t *testing.T) {
	s := showing(&summary.Summary{
		Measured: true, Watchers: 3, Upgrade: &summary.Upgrade{NewestVersion: 2, UpgradedNodes: 1, Nodes: 3},
		Remedies: []summary.RemedyInForce{{Remedy: "spread-reads", Kind: "key", Name: "viral", Until: "for another 4m"}},
	})
	s.width, s.height = 80, 24
	for _, want := range []string{"No traffic", "key viral", "spread-reads  for another 4m", "watchers: 3", "upgrade to version 2: 1 of 3 nodes"} {
		if shown := ansi.Strip(s.draw()); !strings.Contains(shown, want) {
			t.Errorf("no %q in:\n%s", want, shown)
		}
	}
}

func TestNoDataLooksDifferentFromNoLoad(t *testing.T) {
	m := summary.Map{Start: noon, StepSeconds: 1, Columns: 4, Peak: 9, Rows: []summary.Row{{Heat: []float32{9, 0, 0, 0}}}, Gaps: []summary.Gap{{First: 2, End: 3}}}
	if got, want := ansi.Strip(heatRow(m, 0, timeline{noon.Add(-2 * time.Second), time.Second, 6})), "--█ - "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
