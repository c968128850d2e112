package recovery

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const (
	// answerTimeout is how long a node has to say who it is.
	answerTimeout = 5 * time.Second
	// workTimeout is how long it has to read or apply its logs.
	workTimeout = 5 * time.Minute
)

// network is one call's connections to the other nodes. They are its own, since a halted node has no links.
type network struct {
	*Coordinator

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

func newNetwork(co *Coordinator) *network {
	return &network{Coordinator: co, conns: map[string]*grpc.ClientConn{}}
}

func (n *network) close() {
	for _, conn := range n.conns {
		_ = conn.Close()
	}
}

func (n *network) conn(address string) (*grpc.ClientConn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.conns[address] == nil {
		conn, err := n.Dial(address)
		if err != nil {
			return nil, err
		}
		n.conns[address] = conn
	}
	return n.conns[address], nil
}

func (n *network) addressee(node keyspace.NodeID) *peerpb.Addressee {
	return &peerpb.Addressee{ClusterId: n.Self.Identity().GetClusterId(), Node: uint64(node)}
}

// identify returns the member of this cluster that answers at an address, or nil.
func (n *network) identify(ctx context.Context, address string) *peerpb.IdentifyResponse {
	conn, err := n.conn(address)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	there, err := peerpb.NewMembershipClient(conn).Identify(ctx, new(peerpb.IdentifyRequest))
	if err != nil || there.GetClusterId() != n.Self.Identity().GetClusterId() {
		return nil
	}
	return there
}

// callRoll finds out which members are up, and surveys those that are not named. A link to a node that has
// just died still counts as alive for a while, so such a link is believed only if it outlasts that while.
func (n *network) callRoll(ctx context.Context, named []keyspace.NodeID) (*rollCall, error) {
	call, err := n.callRollOnce(ctx, named)
	if err != nil || !slices.ContainsFunc(call.lost(), call.isOnlyLinked) {
		return call, err
	}
	if !syncx.Sleep(ctx, transport.HeartbeatTimeout) {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	return n.callRollOnce(ctx, named)
}

// callRollOnce asks each member once. Each survey may bring a newer state, with further members and addresses.
func (n *network) callRollOnce(ctx context.Context, named []keyspace.NodeID) (*rollCall, error) {
	self := keyspace.NodeID(n.Self.Identity().GetNode())
	call := &rollCall{
		self: self, named: named, addresses: map[keyspace.NodeID]string{self: n.Self.Address},
		surveys: Surveys{}, answering: map[keyspace.NodeID]bool{self: true}, outdated: map[keyspace.NodeID]bool{},
	}
	tried := map[string]bool{n.Self.Address: true}
	for found := []keyspace.NodeID{self}; len(found) > 0; {
		if err := n.survey(ctx, call, found); err != nil {
			return nil, err
		}
		addresses := slices.DeleteFunc(call.addressesToTry(n.Join), func(address string) bool { return tried[address] })
		answers, _ := fromEach(addresses, func(address string) (*peerpb.IdentifyResponse, error) { return n.identify(ctx, address), nil })
		found = nil
		for i, there := range answers {
			node := keyspace.NodeID(there.GetNode())
			if tried[addresses[i]] = true; node == 0 || call.answering[node] {
				continue
			}
			call.answering[node], call.addresses[node] = true, there.GetAddress()
			if call.outdated[node] = version.From(there.GetBuild()).Newest < version.Recovery; !call.outdated[node] && !slices.Contains(named, node) {
				found = append(found, node)
			}
		}
	}
	if err := ctx.Err(); err != nil { // which would make every node seem lost
		return nil, status.FromContextError(err).Err()
	}
	members := call.members()
	maps.DeleteFunc(call.surveys, func(node keyspace.NodeID, _ *peerpb.SurveyResponse) bool {
		return node != self && !slices.Contains(members, node)
	})
	return call, nil
}

// addressesToTry returns the addresses at which the members that have not answered may be. It also notes
// one for each of them, for messages.
func (c *rollCall) addressesToTry(join []string) (addresses []string) {
	peers := slicex.Map(c.surveys.state().GetMembers(), func(m *peerpb.Member) *peerpb.PeerAddress {
		return &peerpb.PeerAddress{Node: m.GetId(), Address: m.GetAddress()}
	})
	for _, survey := range c.surveys {
		peers = slices.Concat(peers, survey.GetRecord().GetHalt().GetSurvivors(), survey.GetLivePeers())
	}
	members := c.members()
	for _, peer := range peers {
		if node := keyspace.NodeID(peer.GetNode()); !c.answering[node] && slices.Contains(members, node) {
			c.addresses[node], addresses = peer.GetAddress(), append(addresses, peer.GetAddress())
		}
	}
	if len(addresses) > 0 {
		addresses = append(addresses, join...)
	}
	return slices.Compact(slices.Sorted(slices.Values(addresses)))
}

func (n *network) survey(ctx context.Context, call *rollCall, nodes []keyspace.NodeID) error {
	surveys, errs := fromEach(nodes, func(node keyspace.NodeID) (*peerpb.SurveyResponse, error) {
		return ask(ctx, n, call, node, &peerpb.SurveyRequest{To: n.addressee(node)}, (*Survivor).Survey, peerpb.RecoveryClient.Survey)
	})
	for i, node := range nodes {
		if errs[i] != nil {
			return errs[i]
		}
		call.surveys[node] = surveys[i]
	}
	return nil
}

// ask makes a call of the Recovery service: through here if it is for this node, and otherwise through there.
func ask[Request, Response any](
	ctx context.Context, n *network, call *rollCall, node keyspace.NodeID, request *Request,
	here func(*Survivor, context.Context, *Request) (*Response, error),
	there func(peerpb.RecoveryClient, context.Context, *Request, ...grpc.CallOption) (*Response, error),
) (response *Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	if node == call.self {
		response, err = here(n.Self, ctx, request)
	} else if conn, failed := n.conn(call.addresses[node]); failed != nil {
		err = status.Error(codes.Unavailable, failed.Error())
	} else {
		response, err = there(peerpb.NewRecoveryClient(conn), ctx, request)
	}
	if err != nil {
		return nil, status.Errorf(status.Code(err), "%s: %s", call.locate(node), status.Convert(err).Message())
	}
	return response, nil
}

// fromEach calls get for all items at once, and returns the outcomes in their order.
func fromEach[Item, Result any](items []Item, get func(Item) (Result, error)) ([]Result, []error) {
	results, errs := make([]Result, len(items)), make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { results[i], errs[i] = get(item) })
	}
	calls.Wait()
	return results, errs
}
