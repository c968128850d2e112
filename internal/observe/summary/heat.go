package summary

import (
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// evenHeadroom keeps an even load well below the brightest colour.
const evenHeadroom = 8

// Map is pb.HeatMapResponse, with a scale for its colours.
type Map struct {
	Start       time.Time `json:"start"`
	StepSeconds float64   `json:"step_s"`
	Columns     int       `json:"columns"`
	// Peak is the heat that gets the brightest colour. No cell has more.
	Peak  float32 `json:"peak"`
	Rows  []Row   `json:"rows"`
	Marks []Mark  `json:"marks"`
	// Begins is the time of the oldest load that is known, or nil if none is.
	Begins *time.Time `json:"begins"`
	Gaps   []Gap      `json:"gaps"`
}

// Gap is the columns [First, End), which have no data, as opposed to no load.
type Gap struct {
	First int `json:"first"`
	End   int `json:"end"`
}

// Step returns how long a column lasts.
func (m Map) Step() time.Duration { return time.Duration(m.StepSeconds * float64(time.Second)) }

// Row is a part of the key space.
type Row struct {
	Tenant string    `json:"tenant"`
	First  string    `json:"first"`
	Last   string    `json:"last"`
	HotKey bool      `json:"hot_key"`
	Heat   []float32 `json:"heat"`
}

// Mark is an event about the rows [FirstRow, EndRow).
type Mark struct {
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"time"`
	Action   string    `json:"action"`
	Tone     Tone      `json:"tone"`
	Weight   Weight    `json:"weight"`
	FirstRow int       `json:"first_row"`
	EndRow   int       `json:"end_row"`
}

func mapOf(drawn *pb.HeatMapResponse) Map {
	m := Map{Start: drawn.GetStartTime().AsTime(), StepSeconds: drawn.GetStep().AsDuration().Seconds(), Columns: int(drawn.GetColumns()), Peak: 1}
	m.Begins = timeOrNil(drawn.GetHistoryStartTime())
	m.Gaps = each(drawn.GetGaps(), func(g *pb.HeatMapGap) Gap { return Gap{int(g.GetFirstColumn()), int(g.GetEndColumn())} })
	m.Rows = each(drawn.GetRows(), func(r *pb.HeatMapRow) Row {
		return Row{plain.Text(r.GetTenant()), plain.Text(r.GetFirst()), plain.Text(r.GetLast()), r.GetHotKey(), rounded(r.GetHeat())}
	})
	m.Marks = each(drawn.GetMarks(), func(k *pb.HeatMapMark) Mark {
		tone := toneOf(k.GetAction(), k.GetDiagnosis())
		return Mark{k.GetSequence(), k.GetTime().AsTime(), plain.Text(k.GetAction()), tone, weight(k.GetAction(), tone), int(k.GetFirstRow()), int(k.GetEndRow())}
	})
	for column := range m.Columns {
		var sum float32
		for _, row := range m.Rows {
			sum, m.Peak = sum+row.Heat[column], max(m.Peak, row.Heat[column])
		}
		m.Peak = max(m.Peak, sum*evenHeadroom/float32(max(len(m.Rows), evenHeadroom)))
	}
	return m
}

// Weight says which marks to name where there is no room for all.
type Weight int

// A remedy outweighs the splits and moves that carry it out.
const (
	Unnamed Weight = iota
	MoveWeight
	SplitWeight
	RemedyWeight
	TroubleWeight
)

func weight(action string, tone Tone) Weight {
	switch {
	case tone == Trouble:
		return TroubleWeight
	case tone == Routine:
		return Unnamed
	case isMove(action):
		return MoveWeight
	case action == "split":
		return SplitWeight
	}
	return RemedyWeight
}

// rounded keeps one decimal, which makes the JSON less than half as long.
func rounded(rates []float32) []float32 {
	return each(rates, func(rate float32) float32 { return float32(math.Round(10*float64(rate)) / 10) })
}
