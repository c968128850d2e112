package testcluster

import (
	"runtime/pprof"
	"strings"
	"sync"
)

const (
	maxLogBytes = 1 << 20
	dumpLines   = 60
	logTime     = "2006-01-02T15:04:05.000Z07:00"
)

// logBuffer keeps the end of a node's log, over all its runs.
type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.text) > maxLogBytes {
		b.text = b.text[len(b.text)/2:]
	}
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

func (ms *Machines) dumpLogs() {
	for i := range ms.Size() {
		lines := strings.SplitAfter(ms.machine(i).logs.String(), "\n")
		ms.t.Logf("the log of node index %d (id %d) ends:\n%s", i, ms.ID(i), strings.Join(lines[max(0, len(lines)-dumpLines):], ""))
	}
}

func goroutines() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1)
	return text.String()
}

// Log returns the end of what a node has logged, over all its runs.
func (ms *Machines) Log(i int) string { return ms.machine(i).logs.String() }
