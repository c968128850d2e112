package backup

import (
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (bp *point) header() *pb.BackupHeader {
	header := &pb.BackupHeader{Time: timestamppb.New(bp.time)}
	for _, p := range bp.checkpoints {
		header.HighestVersion = max(header.HighestVersion, p.state.GetVersion())
	}
	return header
}

func (bp *point) spans() keyspace.Spans {
	var spans keyspace.Spans
	for _, p := range bp.checkpoints {
		spans = append(spans, p.Spans...)
	}
	return spans.With()
}

// read passes the keys of a range to use, a page at a time and tenant by tenant.
func (bp *point) read(within keyspace.Range, use func(keyspace.Tenant, []*pb.BackupRecord) error, progressed func()) error {
	spans := bp.spans()
	for _, p := range bp.checkpoints {
		rest := p.Range.Intersect(within)
		for more := !rest.Empty(); more; progressed() {
			page, err := bp.readPage(p, rest)
			if err != nil {
				return err
			}
			if err := bp.usePage(p, page.GetEntries(), spans, use); err != nil {
				return err
			}
			more, rest.Start = page.GetMore(), keyspace.Address(page.GetResume())
		}
	}
	return nil
}

// readPage returns the first page of a range, with the writes of every transaction that had committed.
func (bp *point) readPage(p checkpoint, within keyspace.Range) (*pb.ScanResult, error) {
	request := &peerpb.CheckpointRequest{Step: peerpb.CheckpointRequest_STEP_READ, Start: []byte(within.Start), End: []byte(within.End), Committed: map[uint64]bool{}}
	for {
		reply, err := p.holder.ask(request)
		if len(reply.GetUndecided()) == 0 {
			return reply.GetPage(), err
		}
		for _, attempt := range reply.Undecided {
			decision, err := bp.holderOf(keyspace.Address(attempt.Decider)).ask(&peerpb.CheckpointRequest{Step: peerpb.CheckpointRequest_STEP_READ_DECISION, Attempt: attempt})
			if err != nil {
				return nil, err
			}
			request.Committed[attempt.Id] = decision.Committed
		}
	}
}

// holderOf takes an address of a tenant that the point covers.
func (bp *point) holderOf(at keyspace.Address) *holder {
	return bp.checkpoints[slices.IndexFunc(bp.checkpoints, func(p checkpoint) bool { return p.Range.Contains(at) })].holder
}

func (bp *point) usePage(p checkpoint, entries []*pb.Entry, spans keyspace.Spans, use func(keyspace.Tenant, []*pb.BackupRecord) error) error {
	var current keyspace.Tenant
	var records []*pb.BackupRecord
	for _, entry := range entries {
		address := keyspace.Address(entry.Key)
		tenant, lane, key := address.Decode()
		if lane != 0 && !belongs(spans, tenant, lane, key) {
			continue
		}
		if tenant != current && len(records) > 0 {
			if err := use(current, records); err != nil {
				return err
			}
			records = nil
		}
		record := &pb.BackupRecord{Key: key, Value: entry.Value, ExpireTime: entry.ExpireTime}
		if entry.Salt != nil {
			salt := saltAt(p.state, address)
			sealing := salt.GetPhase() == peerpb.SaltRecord_PHASE_SEALING
			if err := bp.addStripes(record, tenant, entry.Salt, sealing); err != nil {
				return err
			}
			if salt.GetByOperator() && !sealing {
				record.Stripes = entry.Salt.Stripes
			}
		}
		current, records = tenant, append(records, record)
	}
	if len(records) == 0 {
		return nil
	}
	return use(current, records)
}

// belongs reports whether reads look for a key in this lane. A faulty client can write a key to
// another lane, and such a value, which no read finds, must not replace the real one in a restore.
func belongs(spans keyspace.Spans, tenant keyspace.Tenant, lane keyspace.Lane, key []byte) bool {
	span := spans.Find(keyspace.Position{Address: keyspace.Encode(tenant, 0, key)})
	return span != nil && span.Lane(key) == lane
}

// saltAt returns a replica's record of the salted counter at a home address, or nil.
func saltAt(state *peerpb.ReplicaState, home keyspace.Address) *peerpb.SaltRecord {
	salt, _ := slicex.Find(state.GetSalts(), func(salt *peerpb.SaltRecord) bool { return keyspace.Address(salt.GetAddress()) == home })
	return salt
}

// addStripes adds the stripes to the value of a counter whose home was salted or sealing. All stripes
// of a salted home are open. A home that is sealing may have come straight from the opening phase and
// lack some stripes, which have then taken no adds. In the other phases the home holds the whole
// value: earlier no client knows of the stripes, and later the home has their sum.
func (bp *point) addStripes(record *pb.BackupRecord, tenant keyspace.Tenant, salt *pb.Salt, sealing bool) error {
	sum, _ := strconv.ParseInt(string(record.Value), 10, 64) // a salted key is a number
	for i := range salt.Stripes {
		at := keyspace.Encode(tenant, keyspace.FirstStripe+keyspace.Lane(i), record.Key)
		reply, err := bp.holderOf(at).ask(&peerpb.CheckpointRequest{Step: peerpb.CheckpointRequest_STEP_READ_STRIPE, Start: []byte(at), Generation: salt.Generation})
		if err != nil {
			return err
		}
		if !reply.GetStripe().GetFound() && !sealing {
			return fmt.Errorf("the stripe at %s is closed, though its counter is salted", at)
		}
		sum += reply.GetStripe().GetNumber()
	}
	record.Value = strconv.AppendInt(nil, sum, 10)
	return nil
}
