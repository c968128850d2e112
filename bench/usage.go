package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const mebibyte = 1 << 20

// usage is a reading of the kernel's CPU counters.
type usage struct {
	at                  time.Time
	throttledPeriods    []int64 // by node
	busyTicks, allTicks int64   // of the whole machine
	ownTicks            int64
}

func (c *caps) usage() (usage, error) {
	u := usage{at: time.Now()}
	for _, dir := range c.dirs {
		throttled, err := readCounters(filepath.Join(dir, "cpu.stat"), "nr_throttled")
		if err != nil {
			return u, err
		}
		u.throttledPeriods = append(u.throttledPeriods, throttled[0])
	}
	ticks, err := readCounters("/proc/stat", "cpu")
	if err != nil {
		return u, err
	}
	// The columns after these count guests' time a second time.
	const idle, waitingForDisk, columns = 3, 4, 8
	if len(ticks) < columns {
		return u, errors.New("/proc/stat has too few columns")
	}
	for _, n := range ticks[:columns] {
		u.allTicks += n
	}
	u.busyTicks = u.allTicks - ticks[idle] - ticks[waitingForDisk]
	u.ownTicks, err = ticksOf(os.Getpid())
	return u, err
}

func ticksOf(pid int) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// Counted from after the program's name, which may hold spaces.
	const userColumn = 11
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	var user, system int64
	_, err = fmt.Sscan(strings.Join(fields[min(userColumn, len(fields)):], " "), &user, &system)
	return user + system, err
}

// cpuSeconds returns the CPU time that each server has used since it started.
func (s servers) cpuSeconds() (used []float64, err error) {
	const ticksPerSecond = 100 // whatever the kernel's own rate
	for _, p := range s {
		ticks, readErr := ticksOf(p.cmd.Process.Pid)
		used, err = append(used, float64(ticks)/ticksPerSecond), errors.Join(err, readErr)
	}
	return used, err
}

// mostCores returns how many cores the busiest server uses over a period.
func (s servers) mostCores(ctx context.Context, period time.Duration) (most float64, _ error) {
	before, firstErr := s.cpuSeconds()
	syncx.Sleep(ctx, period)
	after, err := s.cpuSeconds()
	for i := range after {
		most = max(most, (after[i]-before[i])/period.Seconds())
	}
	return most, errors.Join(firstErr, err, ctx.Err())
}

// Lines of /proc/PID/status.
const (
	resident     = "VmRSS:"
	peakResident = "VmHWM:"
)

// mostMemory returns the highest such figure of any node, in bytes.
func (s servers) mostMemory(line string) (most int64, _ error) {
	for _, p := range s {
		kiB, err := readCounters(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), line)
		if err != nil {
			return 0, err
		}
		most = max(most, kiB[0]<<10)
	}
	return most, nil
}

// readCounters returns the one or more numbers on the line that begins with name.
func readCounters(path, name string) ([]int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(strings.TrimSuffix(line, "kB\n"))
		if len(fields) < 2 || fields[0] != name {
			continue
		}
		counters := make([]int64, len(fields)-1)
		for i := range counters {
			if counters[i], err = strconv.ParseInt(fields[i+1], 10, 64); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
		return counters, nil
	}
	return nil, fmt.Errorf("%s has no %s", path, name)
}

// throttledSince divides by the periods that passed, and not by the kernel's own
// count, which leaves out those in which a node was idle.
func (u usage) throttledSince(before usage) []float64 {
	periods := float64(u.at.Sub(before.at)) / float64(capPeriod)
	fractions := make([]float64, len(u.throttledPeriods))
	for i, n := range u.throttledPeriods {
		fractions[i] = min(1, float64(n-before.throttledPeriods[i])/periods)
	}
	return fractions
}

func (u usage) busySince(before usage) (machine, own float64) {
	all := float64(max(1, u.allTicks-before.allTicks))
	return float64(u.busyTicks-before.busyTicks) / all, float64(u.ownTicks-before.ownTicks) / all
}
