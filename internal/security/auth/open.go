package auth

import (
	"cmp"
	"net"
	"slices"
	"sync"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// maxOpenCallers bounds the callers that a node tells apart. Further ones share the host "other".
	maxOpenCallers = 64
	// lately is how long a caller counts as present after its last call.
	lately = time.Minute
)

// The protocols in which callers reach a node.
const (
	overGRPC = "grpc"
	overPeer = "peer"
	overHTTP = "http"
	overRESP = "resp"
)

// OpenCaller is a host that a node has let in, and would refuse in the mode Require.
type OpenCaller struct {
	Host, Protocol string
	// Lacks is "tls" or "token".
	Lacks string
}

// OpenUse says how much an OpenCaller has called.
type OpenUse struct {
	OpenCaller
	// Calls counts calls, HTTP requests and RESP connections as they begin. Streams counts those
	// streams and connections that have not ended.
	Calls, Streams int64
	last           time.Time
}

func (u *OpenUse) present() bool { return u.Streams > 0 || time.Since(u.last) < lately }

// openCallers counts who still calls without TLS or without credentials. It is safe for concurrent use.
type openCallers struct {
	mu   sync.Mutex
	uses map[OpenCaller]*OpenUse
}

// note counts a call from an address.
func (o *openCallers) note(address, protocol string, usesTLS bool) *OpenUse {
	caller := OpenCaller{Protocol: protocol, Lacks: "tls"}
	if caller.Host, _, _ = net.SplitHostPort(address); usesTLS {
		caller.Lacks = "token"
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.uses[caller] == nil && !o.makeRoom() {
		caller.Host = "other"
	}
	if o.uses[caller] == nil {
		o.uses[caller] = &OpenUse{OpenCaller: caller}
	}
	use := o.uses[caller]
	use.Calls, use.last = use.Calls+1, time.Now()
	return use
}

// makeRoom forgets callers that have gone, if that is needed to name one more. The caller holds mu.
func (o *openCallers) makeRoom() bool {
	for caller, use := range o.uses {
		if len(o.uses) < maxOpenCallers {
			break
		} else if !use.present() {
			delete(o.uses, caller)
		}
	}
	return len(o.uses) < maxOpenCallers
}

// hold counts a call as a stream, until release is called.
func (o *openCallers) hold(use *OpenUse) (release func()) {
	add := func(streams int64) {
		o.mu.Lock()
		defer o.mu.Unlock()
		use.Streams, use.last = use.Streams+streams, time.Now()
	}
	add(1)
	return func() { add(-1) }
}

// OpenUses returns, in order, those who have called without TLS or without credentials. Only a
// node in the mode Allow or Prefer has any.
func (g *Guard) OpenUses() (uses []OpenUse) {
	if g == nil {
		return nil
	}
	g.open.mu.Lock()
	defer g.open.mu.Unlock()
	for _, use := range g.open.uses {
		uses = append(uses, *use)
	}
	slices.SortFunc(uses, func(a, b OpenUse) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Lacks, b.Lacks))
	})
	return uses
}

// Security describes the node for the cluster's status.
func (g *Guard) Security() *pb.NodeSecurity {
	if g == nil {
		return &pb.NodeSecurity{TlsMode: ModeOff}
	}
	security := &pb.NodeSecurity{TlsMode: g.config.Mode.String()}
	for _, use := range g.OpenUses() {
		if use.present() {
			security.OpenCallers = append(security.OpenCallers, &pb.OpenCaller{Host: use.Host, Protocol: use.Protocol, Lacks: use.Lacks})
		}
	}
	return security
}
