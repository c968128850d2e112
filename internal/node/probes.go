package node

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// pinger implements probe.Network.
type pinger struct{ transport *transport.Transport }

// Peers implements probe.Network.
func (p pinger) Peers() []keyspace.NodeID {
	return slicex.Map(p.transport.Peers(), func(peer transport.PeerStatus) keyspace.NodeID { return peer.Node })
}

// Ping sends a ReadIndex round for no partition. That takes the same way as raft's messages, and nodes of
// every release answer it at once.
func (p pinger) Ping(to keyspace.NodeID, done func(answered bool)) {
	ping := &peerpb.Message{Body: &peerpb.Message_TermCheck{TermCheck: new(peerpb.TermCheck)}}
	p.transport.Ask(to, ping, func(reply *peerpb.Message) { done(reply != nil) })
}
