package workload

import (
	"errors"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Conns has one gRPC connection to each of a store's servers.
type Conns []*grpc.ClientConn

// DialAll begins to connect to each address.
func DialAll(addresses []string, options ...grpc.DialOption) (conns Conns, _ error) {
	for _, address := range addresses {
		conn, err := grpc.NewClient(rpc.Target(address), options...)
		if err != nil {
			return nil, errors.Join(err, conns.Close())
		}
		conn.Connect()
		conns = append(conns, conn)
	}
	return conns, nil
}

// Close closes every connection.
func (c Conns) Close() error { return closeAll(c) }
