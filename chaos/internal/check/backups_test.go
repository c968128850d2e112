package check

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

func TestABackupIsOfOneMoment(t *testing.T) {
	backup := func(first, second reply) calls {
		reads := calls{at(10, 50, in("t", scan), first), at(10, 50, in("t2", scan), second)}
		reads[0].Backup, reads[1].Backup = 1, 1
		return reads
	}
	earlier, later := at(20, 21, in("t", insert("b")), ok), at(22, 23, in("t2", insert("c")), ok)
	for name, story := range map[string]struct {
		fails        string
		writes, held calls
	}{
		"neither":           {"", calls{earlier, later}, backup(keys(), keys())},
		"the earlier":       {"", calls{earlier, later}, backup(keys("b"), keys())},
		"both":              {"", calls{earlier, later}, backup(keys("b"), keys("c"))},
		"only the later":    {"a backup holds a put", calls{earlier, later}, backup(keys(), keys("c"))},
		"they overlap":      {"", calls{at(20, 22, earlier.Request, ok), later}, backup(keys(), keys("c"))},
		"one is unknown":    {"", calls{at(20, 21, earlier.Request, unknown), later}, backup(keys(), keys("c"))},
		"one from before":   {"missed a key", calls{at(1, 2, earlier.Request, ok)}, backup(keys(), keys())},
		"in another tenant": {"was shown what", calls{earlier}, backup(keys(), keys("b"))},
	} {
		t.Run(name, func(t *testing.T) {
			record := recordOf(history.Set, append(story.writes, story.held...))
			wantFinding(t, All(record, time.Minute), map[bool]Verdict{true: Pass, false: Fail}[story.fails == ""], story.fails)
		})
	}
}

func TestAMinuteWithoutABackupOrAnIsolationIsInconclusive(t *testing.T) {
	record := soundRecord()
	record.Duration = time.Minute
	wantFinding(t, All(record, time.Minute), Inconclusive, "no backup")
	wantFinding(t, All(record, time.Minute), Inconclusive, "no tenant was isolated")
}

func TestAMinuteNeedsBothReflexes(t *testing.T) {
	record := soundRecord()
	record.Duration = time.Minute
	for seen, missing := range map[string]string{history.SpreadReflex: "funnelled a key's writes", history.FunnelReflex: "spread a key's reads"} {
		record.Actions = map[string]int{"isolate": 1, seen: 1}
		wantFinding(t, All(record, time.Minute), Inconclusive, missing)
	}
}
