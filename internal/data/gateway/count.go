package gateway

import (
	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// count reports an operation that this node answered as heat, and as its tenant's usage.
func (d *delivery) count(id keyspace.PartitionID, result *pb.Result) {
	op := d.op
	if op.Counted || id == keyspace.SystemPartition {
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
		read := scanned(op, result.Scan)
		request.Address, request.ScanEnd, request.Bytes = read.Start, read.End, result.Scan.SizeVT()
		request.Absent = len(result.Scan.GetEntries()) == 0
	}
	for _, surge := range d.gateway.config.Detector.Observe(d.origin.at, request) {
		d.gateway.remedies.surged(surge)
	}
	if !request.Part && op.Salting == nil {
		d.gateway.config.Meter.Served(keyspace.Tenant(op.Tenant), operation.IsWrite(op), request.Count, request.Bytes)
	}
}

// scanned returns the part of a scan's range that a result covers.
func scanned(op *peerpb.Op, result *pb.ScanResult) keyspace.Range {
	read := operation.ScanRange(op)
	resume := keyspace.Encode(keyspace.Tenant(op.Tenant), keyspace.Lane(op.Lane), result.GetResume())
	if result.GetMore() && op.Scan.Reverse {
		read.Start = resume
	} else if result.GetMore() {
		read.End = resume
	}
	return read
}
