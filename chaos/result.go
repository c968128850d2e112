package chaos

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/check"
	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const (
	searchTimeout = time.Minute
	// findingsShown bounds the findings of one check. One bug tends to cause many, and the first
	// few tell the most.
	findingsShown = 3
)

// Verdict is the judgement on a run, or on one of its checks.
type Verdict string

// The verdicts.
const (
	// Pass means that enough was tried and nothing wrong was found.
	Pass = Verdict(check.Pass)
	// Fail means that a promise was broken.
	Fail = Verdict(check.Fail)
	// Inconclusive means that nothing wrong was found, but a checker ran out of time,
	// a planned fault never fired, or there was too little traffic.
	Inconclusive = Verdict(check.Inconclusive)
)

// Result is a judged run.
type Result struct {
	Verdict    Verdict `json:"verdict"`
	Seed       uint64  `json:"seed"`
	Operations int     `json:"operations"`
	// Faults says how often each planned fault fired.
	Faults map[string]int `json:"faults"`
	// Actions says how often the cluster was seen to do each thing. Those that heat
	// caused are counted again as "action/diagnosis".
	Actions map[string]int `json:"actions"`
	Checks  []CheckResult  `json:"checks"`
	// Dir holds the run's record, history and logs.
	Dir string `json:"dir"`
}

// CheckResult is the outcome of one check.
type CheckResult struct {
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	// Covered says how much was looked at.
	Covered string `json:"covered"`
	// Findings are the first few, and Omitted counts the rest.
	Findings []Finding `json:"findings,omitempty"`
	Omitted  int       `json:"omitted,omitempty"`
}

// Finding is a broken promise, or a reason for doubt.
type Finding struct {
	Message string `json:"message"`
	// Calls are those that show it.
	Calls []string `json:"calls,omitempty"`
	// Picture is the path of an HTML file that shows the calls and the faults around them.
	Picture string `json:"picture,omitempty"`
}

// Check judges the run that is saved in a directory, and puts pictures of any
// failures there.
func Check(dir string) (*Result, error) {
	record, err := history.Load(dir)
	if err != nil {
		return nil, fmt.Errorf("%w run: %w", ErrInvalid, err)
	}
	reports := check.All(record, searchTimeout)
	result := &Result{
		Verdict: Verdict(check.Overall(reports)), Seed: record.Seed, Operations: len(record.Calls),
		Faults: map[string]int{}, Actions: record.Actions, Dir: dir,
	}
	for _, fault := range record.Faults {
		count := result.Faults[fault.Name]
		if fault.Fired {
			count++
		}
		result.Faults[fault.Name] = count
	}
	result.Checks = slicex.Map(reports, func(report check.Report) CheckResult { return present(report, record.Faults, dir) })
	return result, nil
}

func present(report check.Report, faults []history.Fault, dir string) CheckResult {
	result := CheckResult{Name: report.Name, Verdict: Verdict(report.Verdict()), Covered: report.Covered}
	findings := slices.SortedStableFunc(slices.Values(report.Findings), func(a, b check.Finding) int {
		return strings.Compare(string(a.Verdict), string(b.Verdict)) // failures first
	})
	result.Omitted = max(0, len(findings)-findingsShown)
	for i, finding := range findings[:len(findings)-result.Omitted] {
		shown := Finding{Message: finding.Message, Calls: slicex.Map(finding.Evidence, history.Call.String)}
		if finding.Drawable() {
			path := filepath.Join(dir, fmt.Sprintf("%s-%d.html", strings.ReplaceAll(report.Name, " ", "-"), i+1))
			if err := draw(finding, faults, path); err != nil {
				shown.Message += fmt.Sprintf(" (no picture: %v)", err)
			} else {
				shown.Picture = path
			}
		}
		result.Findings = append(result.Findings, shown)
	}
	return result
}

func draw(finding check.Finding, faults []history.Fault, path string) error {
	var picture bytes.Buffer
	if err := finding.Draw(&picture, faults); err != nil {
		return err
	}
	return os.WriteFile(path, picture.Bytes(), 0o600)
}
