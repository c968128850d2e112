package bootstrap

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Dialer connects to nodes that are known only by their addresses. It consists of the options
// that apply to each connection.
type Dialer []grpc.DialOption

// Dial returns a connection that the caller must close.
func (d Dialer) Dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(rpc.Target(address), append(rpc.DialOptions(), d...)...)
}

// Identify asks whoever listens at an address who it is.
func (d Dialer) Identify(ctx context.Context, address string) (*peerpb.IdentifyResponse, error) {
	conn, err := d.Dial(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	return peerpb.NewMembershipClient(conn).Identify(ctx, &peerpb.IdentifyRequest{})
}

// stillConnecting waits a while for a connection to be made or to fail, and reports whether it has done neither.
func stillConnecting(ctx context.Context, conn *grpc.ClientConn, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		conn.Connect()
		state := conn.GetState()
		if state != connectivity.Idle && state != connectivity.Connecting {
			return false
		}
		if !conn.WaitForStateChange(ctx, state) {
			return true
		}
	}
}
