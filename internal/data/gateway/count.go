package gateway

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// observe reports requests as heat, and begins the reflexes that they call for.
func (g *Gateway) observe(now time.Time, requests ...hotspot.Request) {
	for _, surge := range g.config.Detector.Observe(now, requests...) {
		g.remedies.surged(surge)
	}
}

// count reports an operation that this node answered as heat, and as its tenant's usage.
func (d *delivery) count(id keyspace.PartitionID, result *pb.Result) {
	op := d.op
	if op.Counted || id == keyspace.SystemPartition {
		return
	}
	if op.Step != nil {
		d.countStep(id, result)
		return
	}
	calls := 1 + int(op.Absorbed)
	if operation.MayFitApart(op, result) {
		calls = 1
	}
	request := hotspot.Request{
		Partition: id, Address: d.at.Address, Kind: op.Kind, Caller: d.origin.caller,
		Bytes: len(op.Key) + len(op.Value) + len(result.Value), Count: calls, Absorbed: calls - 1,
	}
	if request.Caller == "" {
		request.Caller = op.Caller
	}
	request.Conflict, request.Bulk = result.Code == pb.Code_CODE_VERSION_MISMATCH, op.Bulk
	request.Absent = op.Kind == pb.Kind_KIND_GET && !result.Found
	if keyspace.Lane(op.Lane).IsStripe() {
		request.Key, request.Part = d.gateway.config.Router.Directory().Home(keyspace.Tenant(op.Tenant), op.Key), op.Kind == pb.Kind_KIND_GET
		request.Absent = false // a stripe that has taken no Add yet belongs to a counter that exists
	}
	if op.Scan != nil {
		read := operation.Scanned(op, result.Scan)
		request.Address, request.ScanEnd, request.Bytes = read.Start, read.End, result.Scan.SizeVT()
		request.Absent = len(result.Scan.GetEntries()) == 0
	}
	d.gateway.observe(d.origin.at, request)
	if op.Restored {
		d.gateway.config.Meter.Restored(keyspace.Tenant(op.Tenant))
	} else if !request.Part && op.Salting == nil {
		d.gateway.config.Meter.Served(keyspace.Tenant(op.Tenant), operation.IsWrite(op), request.Count, request.Bytes)
	}
}

// countStep reports the calls of a transaction's step as heat. Usage is counted by the coordinator, once
// for all attempts.
func (d *delivery) countStep(id keyspace.PartitionID, result *pb.Result) {
	op, requests := d.op, make([]hotspot.Request, len(d.op.Calls))
	for i, call := range op.Calls {
		r := &requests[i]
		*r = hotspot.Request{
			Partition: id, Address: operation.CallAddress(op, call), Kind: call.Kind, Caller: op.Caller, Count: 1,
			Bytes: len(call.Key) + len(call.Value) + operation.ValueBytes(result)/len(op.Calls), Bulk: call.Bulk,
		}
		switch {
		case !operation.IsWrite(op):
			r.Kind = pb.Kind_KIND_GET
		case call.Kind == pb.Kind_KIND_GET: // it goes through the log, so spreading reads would not help
			r.Kind = pb.Kind_KIND_CHECK
		case call.Kind == pb.Kind_KIND_ADD: // it needs the exact value, so salting would not help
			r.Kind = pb.Kind_KIND_INCREMENT
		}
		if place := uint32(i); result.Code == pb.Code_CODE_VERSION_MISMATCH {
			if len(op.Step.Places) > 0 {
				place = op.Step.Places[i]
			}
			r.Conflict = place == result.GetIndex()
		}
	}
	d.gateway.observe(d.origin.at, requests...)
}
