package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	capPeriod  = 10 * time.Millisecond
)

// caps is one new cgroup for each node. No cgroup that existed before is changed.
type caps struct {
	v2   bool
	dirs []string
}

// newCaps creates the cgroups in parent or, if that is empty, in this process's.
func newCaps(parent string, nodes int) (*caps, error) {
	if parent == "" {
		memberships, err := os.ReadFile("/proc/self/cgroup")
		if err != nil {
			return nil, fmt.Errorf("this system has no cgroups: %w", err)
		}
		parent = ownCgroup(string(memberships))
	}
	c := &caps{}
	if delegated, err := os.ReadFile(filepath.Join(parent, "cgroup.subtree_control")); err == nil {
		if c.v2 = true; !slices.Contains(strings.Fields(string(delegated)), "cpu") {
			return nil, fmt.Errorf("%s does not give its children the cpu controller; name a cgroup that does with --cgroup, such as %s for root", parent, cgroupRoot)
		}
	} else if _, err := os.Stat(filepath.Join(parent, "cpu.cfs_quota_us")); err != nil {
		return nil, fmt.Errorf("%s is not a cgroup with the cpu controller; name one with --cgroup", parent)
	}
	for i := range nodes {
		dir := filepath.Join(parent, fmt.Sprintf("heatsink-bench-%d-%d", os.Getpid(), i))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, errors.Join(fmt.Errorf("%w; run as root, or name a cgroup of your own with --cgroup", err), c.remove())
		}
		c.dirs = append(c.dirs, dir)
	}
	if err := c.lift(); err != nil {
		return nil, errors.Join(err, c.remove())
	}
	return c, nil
}

// ownCgroup finds, in the text of /proc/self/cgroup, where the process's CPU is
// controlled: version 1's cpu hierarchy if there is one, else the unified one.
func ownCgroup(memberships string) string {
	dir := cgroupRoot
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "cpu"):
			return filepath.Join(cgroupRoot, "cpu", fields[2])
		case fields[1] == "":
			dir = filepath.Join(cgroupRoot, fields[2])
		}
	}
	return dir
}

func (c *caps) admit(node, pid int) error {
	return writeControl(c.dirs[node], "cgroup.procs", strconv.Itoa(pid))
}

func (c *caps) limit(percent int) error {
	quota := strconv.FormatInt(capPeriod.Microseconds()*int64(percent)/100, 10)
	return c.setQuota(quota, quota)
}

func (c *caps) lift() error { return c.setQuota("-1", "max") }

func (c *caps) setQuota(v1, v2 string) error {
	period := strconv.FormatInt(capPeriod.Microseconds(), 10)
	var errs []error
	for _, dir := range c.dirs {
		if c.v2 {
			errs = append(errs, writeControl(dir, "cpu.max", v2+" "+period))
		} else {
			errs = append(errs, writeControl(dir, "cpu.cfs_period_us", period), writeControl(dir, "cpu.cfs_quota_us", v1))
		}
	}
	return errors.Join(errs...)
}

func writeControl(dir, name, value string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(value), 0o644)
}

// remove is called once the nodes have exited.
func (c *caps) remove() error { return errors.Join(slicex.Map(c.dirs, os.Remove)...) }
