package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// SaltKey implements pb.AdminServer.
func (s *Server) SaltKey(ctx context.Context, request *pb.SaltKeyRequest) (*pb.SaltKeyResponse, error) {
	address, err := addressOf(request.GetTenant(), request.GetKey(), 1)
	if err = cmp.Or(err, checkCount("stripes", request.GetStripes(), keyspace.MaxStripes)); err != nil {
		return nil, err
	}
	if err := requireKnown(ctx, s, address.Tenant()); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.SaltKey, func(c *controller.Controller) (*pb.SaltKeyResponse, error) {
		stripes, err := c.Salts.Salt(ctx, address, int(request.GetStripes()))
		return &pb.SaltKeyResponse{Stripes: uint32(stripes)}, err
	})
}

// UnsaltKey implements pb.AdminServer.
func (s *Server) UnsaltKey(ctx context.Context, request *pb.UnsaltKeyRequest) (*pb.UnsaltKeyResponse, error) {
	address, err := addressOf(request.GetTenant(), request.GetKey(), 1)
	if err != nil {
		return nil, err
	}
	if err := requireKnown(ctx, s, address.Tenant()); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.UnsaltKey, func(c *controller.Controller) (*pb.UnsaltKeyResponse, error) {
		wasSalted, err := c.Salts.Unsalt(ctx, address)
		return &pb.UnsaltKeyResponse{WasSalted: wasSalted}, err
	})
}

func describeSpan(span *keyspace.Span) *pb.SpanStatus {
	if span == nil {
		return nil
	}
	start, end := span.Keys()
	described := &pb.SpanStatus{Tenant: string(span.Start.Tenant()), Start: start, End: end, Lanes: uint32(span.Lanes), ShardBy: []byte(span.ShardBy)}
	switch {
	case len(end) > 0:
		described.Text = fmt.Sprintf("%s from %q to %q", described.Tenant, start, end)
	case len(start) > 0:
		described.Text = fmt.Sprintf("%s from %q on", described.Tenant, start)
	default:
		described.Text = "all of " + described.Tenant
	}
	return described
}

// describeSalt returns nil for a counter that has no stripes.
func describeSalt(salt *placement.SaltedKey) *pb.SaltStatus {
	if salt == nil || salt.State == placement.Resting {
		return nil
	}
	tenant, _, key := salt.Address.Decode()
	return &pb.SaltStatus{Tenant: string(tenant), Key: key, Stripes: uint32(salt.Stripes), State: string(salt.State), ByOperator: salt.ByOperator}
}

func saltOf(o *controller.Overview, home keyspace.Address) *placement.SaltedKey {
	p, _ := o.Owner(home)
	if salt, found := slicex.Find(p.Salts, func(s placement.SaltedKey) bool { return s.Address == home }); found {
		return &salt
	}
	return nil
}

// spanOf returns the span that holds an address of lane 0, or nil.
func spanOf(o *controller.Overview, address keyspace.Address) *keyspace.Span {
	p, _ := o.Owner(address)
	return p.Spans.Find(keyspace.Position{Address: address})
}

func describeSequence(o *controller.Overview, s hotspot.Sequence) *pb.HotSequence {
	tenant, _, prefix := s.Prefix.Decode()
	described := &pb.HotSequence{Tenant: string(tenant), Prefix: prefix, Falling: s.Falling(), Heat: heat(s.Load, s.Diagnosis, "")}
	if s.Bucketed {
		described.Span, described.Heat.Remedy = describeSpan(spanOf(o, s.Later)), string(placement.Bucket)
	}
	return described
}

// explainSpread adds a key's lane and stripes to a response. It takes the key's address in lane 0.
func explainSpread(response *pb.ExplainResponse, o *controller.Overview, address, home keyspace.Address) {
	response.Lane, response.Span, response.Salt = uint32(home.Lane()), describeSpan(spanOf(o, address)), describeSalt(saltOf(o, home))
	tenant, _, key := address.Decode()
	for i := range response.GetSalt().GetStripes() {
		p, _ := o.Owner(keyspace.Encode(tenant, keyspace.FirstStripe+keyspace.Lane(i), key))
		response.Stripes = append(response.Stripes, describePartition(o, p))
	}
}
