package reason

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// The type of a figure decides how it is rounded and shown.
type (
	// Rate is a number of operations a second.
	Rate float64
	// Share is a fraction of a whole, shown as a percentage.
	Share float64
	// Ratio is a multiple of a mean.
	Ratio float64
	// Count is a number that may run into the thousands.
	Count int
	// Bytes is a size.
	Bytes int64
	// Zone is the name of a failure domain.
	Zone string
)

// show puts a figure or a name into words.
func show(value any) string {
	switch v := value.(type) {
	case []keyspace.NodeID:
		return NodeList(v)
	case Rate:
		return rate(float64(v))
	case hotspot.Heat:
		return rate(float64(v))
	case hotspot.Traffic:
		return traffic(v)
	case Share:
		return percent(v)
	case []Share:
		shown := slicex.Map(v, percent)
		if len(v) == 2 {
			return strings.Join(shown, " and ")
		}
		return strings.Join(shown, ", ")
	case Ratio:
		return fmt.Sprintf("%.2f×", v)
	case float64:
		return fmt.Sprintf("%.1f", v)
	case Count:
		return humanize.Comma(int64(v))
	case Bytes:
		return humanize.IBytes(uint64(max(v, 0)))
	case Zone:
		return fmt.Sprintf("%q", v)
	case time.Duration:
		return duration(v)
	}
	return fmt.Sprint(value)
}

// ShowKey shows an address in full, except for the tail of a very long key.
func ShowKey(a keyspace.Address) string {
	const maxBytes = 160
	if len(a) > maxBytes {
		return a[:maxBytes].String() + "…"
	}
	return a.String()
}

// NodeList names some nodes in a sentence, as in "nodes 1, 2 and 3".
func NodeList(ids []keyspace.NodeID) string {
	names := slicex.Map(ids, func(id keyspace.NodeID) string { return fmt.Sprint(uint64(id)) })
	return english.PluralWord(len(ids), "node", "") + " " + english.WordSeries(names, "and")
}

// rate rounds to three digits, which is as well as a rate is known.
func rate(f float64) string {
	unit := math.Pow(10, max(0, math.Floor(math.Log10(max(f, 1)))-2))
	return humanize.Comma(int64(math.Round(f/unit) * unit))
}

func percent(share Share) string {
	if share > 0 && share < 0.095 {
		return fmt.Sprintf("%.1f%%", 100*share)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

func duration(d time.Duration) string {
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

// traffic mentions the bytes only where they are much of the heat.
func traffic(t hotspot.Traffic) string {
	text := rate(t.Reads) + " reads and " + rate(t.Writes) + " writes a second"
	if t.Writes < 0.5 {
		text = rate(t.Reads) + " reads a second"
	} else if t.Reads < 0.5 {
		text = rate(t.Writes) + " writes a second"
	}
	if float64(t.Heat()) > 1.5*t.Ops() {
		text += Sprintf(" (%s a second)", Bytes(t.ReadBytes+t.WriteBytes))
	}
	return text
}
