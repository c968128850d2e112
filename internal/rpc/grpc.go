package rpc

import (
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// Metadata that a caller may send.
const (
	// ClusterHeader names the cluster that the caller means. A node of another cluster refuses the call.
	ClusterHeader = "heatsink-cluster"
	// ClientHeader is the name that a client gives itself.
	ClientHeader = "heatsink-client"
)

const (
	// MaxReceiveBytes bounds the messages of the Admin service and those between nodes, which
	// may be larger than MaxMessageBytes.
	MaxReceiveBytes = 16 << 20
	// StreamWindowBytes is how much a stream's sender may send ahead of what has been read. With a
	// fixed window gRPC sends no bandwidth probes, which cost a round trip for every few messages.
	StreamWindowBytes     = 4 << 20
	connectionWindowBytes = 8 << 20
	streamWorkers         = 256
)

// Direct returns an option, to go after DialOptions, with which a connection uses no proxy
// whatever the environment says. gRPC leaves proxies alone once it is given a dialer.
func Direct() grpc.DialOption { return grpc.WithContextDialer(dialDirect) }

// DialOptions returns the options of every connection to a node. If the environment names a
// proxy, gRPC does the dialling, and follows HTTPS_PROXY and NO_PROXY as it does for any client.
func DialOptions() []grpc.DialOption {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(MaxReceiveBytes)),
		grpc.WithStaticStreamWindowSize(StreamWindowBytes),
		grpc.WithStaticConnWindowSize(connectionWindowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		// The backoff stays short, so that a node which returns is reached at once however long it was away.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: ConnectTimeout,
		}),
		grpc.WithDisableServiceConfig(),
		grpc.WithDisableRetry(),
	}
	if os.Getenv("HTTPS_PROXY") == "" && os.Getenv("https_proxy") == "" {
		options = append(options, Direct())
	}
	return options
}

// ServerOptions returns the options of a node's server.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(MaxReceiveBytes),
		grpc.StaticStreamWindowSize(StreamWindowBytes),
		grpc.StaticConnWindowSize(connectionWindowBytes),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
}

// Target returns the gRPC target of a node's HOST:PORT. The name is resolved by the
// dialer, anew for each connection, so a node may come back at another IP address.
func Target(address string) string { return "passthrough:///" + address }
