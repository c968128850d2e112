// Package hotspot finds where traffic piles up. Each node feeds the requests that
// it serves to a Detector, and a Collector merges the detectors' reports into a
// View of the whole cluster, with a diagnosis for what is hot.
//
// Memory and report size are bounded whatever the number of keys, tenants and
// callers, so all figures are estimates. The package does no I/O and chooses no
// remedy. Time and randomness are arguments.
package hotspot

import "github.com/heatsink-kv/heatsink/internal/peerpb"

// bytesPerOp is how many bytes count as much as one operation.
const bytesPerOp = 4096

// Heat is a rate in operations a second, with every 4 KiB counted as one more
// operation, so that a few large values weigh as much as many small ones.
type Heat float64

// Traffic is in operations and bytes a second.
type Traffic struct {
	Reads, Writes float64
	// Adds is the part of Writes that are Adds to counters.
	Adds float64
	// Absorbed is the part of Reads that clients collapsed or answered from their caches. It
	// causes no node any work, but it counts as heat, or a remedy would hide its own cause.
	Absorbed              float64
	ReadBytes, WriteBytes float64
	// Summed is the part of Writes that are Adds or increments summed into others on their way. Like Absorbed, it
	// counts as heat but not as work.
	Summed float64
	// Conflicts is the part of Writes whose if_version failed.
	Conflicts float64
}

// Ops returns the operations that applications asked for.
func (t Traffic) Ops() float64 { return t.Reads + t.Writes }

// Served returns the operations that nodes answered.
func (t Traffic) Served() float64 { return t.Ops() - t.Absorbed - t.Summed }

// Heat returns the heat of reads and writes together.
func (t Traffic) Heat() Heat { return t.ReadHeat() + t.WriteHeat() }

// sharedHeat is the heat from which a node's fair share is worked out. Calls that never reached a
// node count for no more than those that did: a client's cache can answer millions a second, or
// claim to, and beside that nothing else would be hot.
func (t Traffic) sharedHeat() Heat { return t.Heat() - Heat(max(t.Absorbed+t.Summed-t.Served(), 0)) }

// ReadHeat returns the heat of the reads.
func (t Traffic) ReadHeat() Heat { return Heat(t.Reads + t.ReadBytes/bytesPerOp) }

// WriteHeat returns the heat of the writes.
func (t Traffic) WriteHeat() Heat { return Heat(t.Writes + t.WriteBytes/bytesPerOp) }

func (t Traffic) plus(u Traffic) Traffic {
	return Traffic{
		t.Reads + u.Reads, t.Writes + u.Writes, t.Adds + u.Adds, t.Absorbed + u.Absorbed,
		t.ReadBytes + u.ReadBytes, t.WriteBytes + u.WriteBytes, t.Summed + u.Summed, t.Conflicts + u.Conflicts,
	}
}

func (t Traffic) times(f float64) Traffic {
	return Traffic{t.Reads * f, t.Writes * f, t.Adds * f, t.Absorbed * f, t.ReadBytes * f, t.WriteBytes * f, t.Summed * f, t.Conflicts * f}
}

func (t Traffic) proto() *peerpb.Traffic {
	return &peerpb.Traffic{
		Reads: float32(t.Reads), Writes: float32(t.Writes), Adds: float32(t.Adds), Absorbed: float32(t.Absorbed),
		ReadBytes: float32(t.ReadBytes), WriteBytes: float32(t.WriteBytes), Summed: float32(t.Summed), Conflicts: float32(t.Conflicts),
	}
}

func trafficFrom(p *peerpb.Traffic) Traffic {
	reads, writes := rate(p.GetReads()), rate(p.GetWrites())
	return Traffic{
		reads, writes, min(rate(p.GetAdds()), writes), min(rate(p.GetAbsorbed()), reads),
		rate(p.GetReadBytes()), rate(p.GetWriteBytes()), min(rate(p.GetSummed()), writes), min(rate(p.GetConflicts()), writes),
	}
}

// rate turns a negative, huge or NaN rate into 0. One NaN would otherwise spread to every sum in
// the cluster.
func rate(f float32) float64 {
	if f > 0 && f < 1e18 {
		return float64(f)
	}
	return 0
}
