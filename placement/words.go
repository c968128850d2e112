package placement

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// number rounds a rate to three digits, which is as well as it is known.
func number(f float64) string {
	unit := math.Pow(10, max(0, math.Floor(math.Log10(max(f, 1)))-2))
	return humanize.Comma(int64(math.Round(f/unit) * unit))
}

func percent(part float64) string {
	if part > 0 && part < 0.095 {
		return fmt.Sprintf("%.1f%%", 100*part)
	}
	return fmt.Sprintf("%.0f%%", 100*part)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func span(d time.Duration) string {
	switch {
	case d >= time.Minute && d.Round(time.Second)%time.Minute == 0:
		return strings.TrimSuffix(d.Round(time.Second).String(), "0s")
	case d >= time.Second:
		return d.Round(time.Second).String()
	case d >= time.Millisecond:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Microsecond).String()
}

// brief shows an address, without the tail of a very long key.
func brief(a keyspace.Address) string {
	const most = 160
	if len(a) > most {
		return a[:most].String() + "…"
	}
	return a.String()
}

func readsAndWrites(reads, writes float64) string {
	switch {
	case writes < 0.5:
		return number(reads) + " reads a second"
	case reads < 0.5:
		return number(writes) + " writes a second"
	}
	return number(reads) + " reads and " + number(writes) + " writes a second"
}

// describe mentions the bytes where they are much of the heat.
func describe(t hotspot.Traffic) string {
	text := readsAndWrites(t.Reads, t.Writes)
	if float64(t.Heat()) > 1.5*t.Ops() {
		text += fmt.Sprintf(" (%s a second)", size(int64(t.ReadBytes+t.WriteBytes)))
	}
	return text
}

// traffic describes what a partition's own nodes serve.
func (c *pass) traffic(p *part) string {
	t := c.Load.Partition(p.ID).Traffic
	if float64(t.Heat()) > 1.5*t.Ops() {
		return describe(t)
	}
	return readsAndWrites(p.load.reads*t.Ops()/max(float64(t.Heat()), 1), p.load.writes*t.Ops()/max(float64(t.Heat()), 1))
}

func (n *node) String() string {
	if n.Zone == "" {
		return fmt.Sprintf("node %d", n.ID)
	}
	return fmt.Sprintf("node %d in zone %q", n.ID, n.Zone)
}

func (c *pass) describeNode(n *node) string {
	ratio, by := n.pool.ratio(n.work)
	if by == spent {
		return fmt.Sprintf("Node %d works %.2f× as hard as the mean, counting the writes that it replicates.", n.ID, ratio)
	}
	return fmt.Sprintf("Node %d carries %.2f× the mean load: %s against %s operations a second.",
		n.ID, ratio, number(n.work[answered]), number(n.pool.mean[answered]))
}

func (c cuts) String() string {
	parts := make([]string, len(c.parts))
	for i, part := range c.parts {
		parts[i] = percent(part)
	}
	if len(c.at) == 1 {
		return fmt.Sprintf("at %s, into %s and %s", brief(c.at[0]), parts[0], parts[1])
	}
	return fmt.Sprintf("into %d pieces (%s), with the first boundary at %s and the last at %s",
		len(parts), strings.Join(parts, ", "), brief(c.at[0]), brief(c.at[len(c.at)-1]))
}

// sentences joins those that are not empty.
func sentences(all ...string) string {
	return strings.TrimSpace(strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), " "))
}
