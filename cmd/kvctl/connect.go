package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// probeTimeout bounds a call that only helps to choose an endpoint, or to explain a failure.
const probeTimeout = 2 * time.Second

// callKind says how long a command may take, and what it means if the command gets no answer.
type callKind uint8

const (
	reads   callKind = 0
	changes callKind = 1 // getting no answer leaves the outcome unknown
	long    callKind = 2 // --timeout bounds only the connecting, unless it was given
)

// connector connects commands to the cluster, as the global flags say.
type connector struct {
	endpoints    []string
	tenant       string
	timeout      time.Duration
	timeoutGiven bool
	// credentials reads the files on its first call, so a command that needs no cluster never does.
	credentials func() (credentials, error)
}

// callContext returns the context for a command's calls, with the timeout that its kind gets.
func (c *connector) callContext(ctx context.Context, kind callKind) (context.Context, context.CancelFunc) {
	if kind&long != 0 && !c.timeoutGiven {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, c.timeout)
}

// connect connects to a node that belongs to a cluster. If no endpoint does, it connects to the
// first one that answers.
func (c *connector) connect(ctx context.Context) (*grpc.ClientConn, error) {
	first, err := c.connectFrom(ctx, 0)
	if err != nil || len(c.endpoints) == 1 || !awaitsInit(ctx, first) {
		return first, err
	}
	for i := 1; i < len(c.endpoints); i++ {
		other, err := c.connectFrom(ctx, i)
		if err != nil {
			break
		}
		if !awaitsInit(ctx, other) {
			_ = first.Close()
			return other, nil
		}
		_ = other.Close()
	}
	return first, nil
}

// awaitsInit reports whether a node has yet to found or join a cluster.
func awaitsInit(ctx context.Context, conn *grpc.ClientConn) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := pb.NewRoutingClient(conn).Map(ctx, &pb.MapRequest{})
	return status.Code(err) == codes.Unavailable
}

// connectFrom connects to the first endpoint that answers, trying them from index start. It fails
// at once if they all refuse. If the node goes away later, the connection moves to another.
func (c *connector) connectFrom(ctx context.Context, start int) (*grpc.ClientConn, error) {
	credentials, err := c.credentials()
	if err != nil {
		return nil, err
	}
	var addresses []resolver.Address
	for _, endpoint := range slices.Concat(c.endpoints[start:], c.endpoints[:start]) {
		addresses = append(addresses, resolver.Address{Addr: endpoint, ServerName: endpoint})
	}
	endpoints := manual.NewBuilderWithScheme("endpoints")
	endpoints.InitialState(resolver.State{Addresses: addresses})
	options := append(rpc.DialOptions(), credentials.DialOptions()...)
	conn, err := grpc.NewClient("endpoints:///heatsink", append(options, grpc.WithResolvers(endpoints))...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if state == connectivity.TransientFailure || !conn.WaitForStateChange(ctx, state) {
			_ = conn.Close() // nothing was sent on it
			if err := c.whyNoHandshake(ctx, credentials); err != nil {
				return nil, err
			}
			return nil, fmt.Errorf("no node answers at %s; start a cluster with `kvd dev`, or name a node's --listen address with --endpoints or HEATSINK_ENDPOINTS",
				strings.Join(c.endpoints, ", "))
		}
	}
	return conn, nil
}

// withAdmin runs a command's calls to the Admin service.
func (c *connector) withAdmin(cmd *cobra.Command, kind callKind, calls func(context.Context, pb.AdminClient) error) error {
	ctx, cancel := c.callContext(cmd.Context(), kind)
	defer cancel()
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// A change also gets UNAVAILABLE if its node or the controller dies midway, so its outcome is
	// then unknown. Only a node that has no cluster yet is sure not to have made the change.
	mayApply := kind&changes != 0 && !awaitsInit(ctx, conn)
	err = calls(ctx, pb.NewAdminClient(conn))
	if mayApply && status.Code(err) == codes.Unavailable {
		return unknownOutcome(status.Convert(err).Message())
	}
	return c.adminError(err, kind)
}

// withTenant runs a command's calls on the keys of --tenant.
func (c *connector) withTenant(cmd *cobra.Command, kind callKind, calls func(context.Context, client.Tenant) error) error {
	ctx, cancel := c.callContext(cmd.Context(), kind)
	defer cancel()
	kv, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = kv.Close() }()
	return calls(ctx, kv.Tenant(c.tenant))
}

func (c *connector) dial(ctx context.Context) (*client.Client, error) {
	credentials, err := c.credentials()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	kv, err := client.Dial(ctx, c.endpoints, credentials.clientOptions()...)
	if err != nil {
		return nil, cmp.Or(c.whyNoCluster(ctx), err)
	}
	return kv, nil
}

// whyNoCluster finds one short reason why the client could not connect. The client's own error
// lists a reason for every endpoint.
func (c *connector) whyNoCluster(ctx context.Context) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = pb.NewRoutingClient(conn).Map(ctx, &pb.MapRequest{})
	return c.adminError(err, reads)
}

// receive hands each message of a stream to use, until the stream ends.
func receive[T any](stream grpc.ServerStreamingClient[T], use func(*T) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(message)
		}
		if err != nil {
			return err
		}
	}
}

// pause waits before another try, and reports false if ctx ends first.
func pause(ctx context.Context) bool { return syncx.Sleep(ctx, 200*time.Millisecond) }

// call runs a command that is one call to the Admin service, and passes the response to show.
func call[Request, Response any](c *connector, cmd *cobra.Command, kind callKind, method admincall.Method[Request, Response], request Request, show func(Response) error) error {
	return c.withAdmin(cmd, kind, func(ctx context.Context, admin pb.AdminClient) error {
		response, err := method(admin, ctx, request)
		if err != nil {
			return err
		}
		return show(response)
	})
}
