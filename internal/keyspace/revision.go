package keyspace

import "github.com/heatsink-kv/heatsink/internal/peerpb"

// Revision is a point in the history of an address: its owner's epoch, and an index of that owner's log.
// An address gets a new owner only with a higher epoch, so its revisions rise through all splits and
// merges, and mean the same on every replica. Revisions of different addresses cannot be compared.
type Revision struct {
	Epoch Epoch
	Index Index
}

// After reports whether r is later than other.
func (r Revision) After(other Revision) bool {
	return r.Epoch > other.Epoch || r.Epoch == other.Epoch && r.Index > other.Index
}

// Revisions says how far each of some ranges has got.
type Revisions = RangeMap[Revision]

// Raise returns revisions of which none in a range is earlier than to. Addresses that have no revision get none.
func Raise(revisions Revisions, r Range, to Revision) Revisions {
	var raised Revisions
	for _, piece := range revisions.Overlapping(r) {
		if to.After(piece.Value) {
			piece.Value = to
		}
		raised = raised.extend(piece.Intersect(r), piece.Value)
	}
	return revisions.Replace(r, raised)
}

// RevisionProto returns a range's revision as it is sent.
func RevisionProto(r Range, at Revision) *peerpb.RangeRevision {
	return &peerpb.RangeRevision{Start: []byte(r.Start), End: []byte(r.End), Epoch: uint64(at.Epoch), Index: uint64(at.Index)}
}

// RevisionFrom is the inverse of RevisionProto.
func RevisionFrom(p *peerpb.RangeRevision) (Range, Revision) {
	return Range{Start: Address(p.GetStart()), End: Address(p.GetEnd())}, Revision{Epoch(p.GetEpoch()), Index(p.GetIndex())}
}

// RevisionsProto returns revisions as they are sent.
func RevisionsProto(revisions Revisions) (protos []*peerpb.RangeRevision) {
	for _, piece := range revisions {
		protos = append(protos, RevisionProto(piece.Range, piece.Value))
	}
	return protos
}

// RevisionsFrom is the inverse of RevisionsProto. It leaves out pieces that are out of order.
func RevisionsFrom(protos []*peerpb.RangeRevision) (revisions Revisions) {
	for _, p := range protos {
		if r, at := RevisionFrom(p); len(revisions) == 0 || revisions[len(revisions)-1].End <= r.Start {
			revisions = revisions.extend(r, at)
		}
	}
	return revisions
}
