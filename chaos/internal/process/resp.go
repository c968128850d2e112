package process

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"

	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
)

// A node chooses its port for the Redis protocol at each start, and names it within this much of its log.
const startLogBytes = 64 << 10

var loggedRESP = regexp.MustCompile(`\bresp\W+(127\.0\.0\.1:\d+)\D`)

// respFlags returns nothing for a kvd that is too old for the Redis protocol.
func respFlags(kvd string) []string {
	ctx, cancel := context.WithTimeout(context.Background(), terminateTimeout)
	defer cancel()
	help, _ := exec.CommandContext(ctx, kvd, faultpipe.Subcommand, "--help").Output() // a broken kvd is reported when it starts
	if !bytes.Contains(help, []byte("--resp ")) {
		return nil
	}
	return []string{"--resp", "127.0.0.1:0"}
}

// RESPAddress implements run.Machines.
func (m *Machines) RESPAddress(i int) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.machines[i].process
	if p == nil {
		return ""
	}
	if p.resp == "" {
		p.resp = respAddressIn(m.logPath(i), p.logFrom)
	}
	return p.resp
}

func respAddressIn(path string, from int64) string {
	log, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = log.Close() }()
	text, _ := io.ReadAll(io.NewSectionReader(log, from, startLogBytes))
	if match := loggedRESP.FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}
