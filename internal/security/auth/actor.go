package auth

import (
	"context"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/heatsink-kv/heatsink/internal/plain"
)

// ActorHeader names the first caller in a call that one node passes on to another. gRPC encodes
// a header with this ending, so it can hold any certificate's name.
const ActorHeader = "heatsink-actor-bin"

// maxActorBytes bounds a name that is stored with each event.
const maxActorBytes = 128

// Actor returns who is behind the call that a context belongs to: a token's name, "cert:" and a
// certificate's name or, for a caller that has shown neither, its address. No token's name has a
// colon, so the three cannot be confused. The actor is empty outside a call.
//
// Only a node's certificate lets a caller speak for a token or a certificate. Where nobody is
// checked, a node is believed about an address, and any other name is marked as its claim.
func Actor(ctx context.Context) string {
	grant, passed := From(ctx), metadata.ValueFromIncomingContext(ctx, ActorHeader)
	if len(passed) != 1 || !grant.MayBeNode() {
		if grant != nil {
			return shown(grant.name)
		}
		return callerAddress(ctx)
	}
	if _, err := netip.ParseAddrPort(passed[0]); grant != nil || err == nil {
		return shown(passed[0])
	}
	return shown(passed[0]) + " (according to " + callerAddress(ctx) + ")"
}

// PassActor returns a context whose calls to other nodes name the actor of the call that it belongs to.
func PassActor(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, ActorHeader, Actor(ctx))
}

func shown(name string) string { return plain.Text(name[:min(len(name), maxActorBytes)]) }

func callerAddress(ctx context.Context) string {
	if caller, ok := peer.FromContext(ctx); ok && caller.Addr != nil {
		return caller.Addr.String()
	}
	return ""
}
