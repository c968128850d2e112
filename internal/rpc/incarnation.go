package rpc

import (
	"context"
	"fmt"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// IncarnationHeader has the latest incarnation of the cluster that the sender has seen. It is left out
// before the first recovery. Nodes and clients send it with their calls, and a node with its replies to Go clients.
const IncarnationHeader = "heatsink-incarnation"

// FormatIncarnation returns the value of an IncarnationHeader.
func FormatIncarnation(incarnation keyspace.Incarnation) string {
	return strconv.FormatUint(uint64(incarnation), 10)
}

// ParseIncarnation reads the values of an IncarnationHeader. Anything malformed counts as the first incarnation.
func ParseIncarnation(values []string) keyspace.Incarnation {
	if len(values) == 1 {
		if number, err := strconv.ParseUint(values[0], 10, 64); err == nil {
			return keyspace.Incarnation(number)
		}
	}
	return 0
}

// CallerIncarnation returns the incarnation that a call names.
func CallerIncarnation(ctx context.Context) keyspace.Incarnation {
	return ParseIncarnation(metadata.ValueFromIncomingContext(ctx, IncarnationHeader))
}

// CheckIncarnation returns a gRPC error if a node is of an earlier incarnation than its caller has seen.
func CheckIncarnation(node, seen keyspace.Incarnation) error {
	if node >= seen {
		return nil
	}
	message := fmt.Sprintf("the cluster was recovered without this node, which is of incarnation %d and not %d", node, seen)
	return Failure{Code: codes.Unavailable, Reason: "OLD_INCARNATION", Message: message}.Err()
}
