package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const (
	joinInterval = 100 * time.Millisecond
	// The controller calls a joining node back, which may take as long as any new connection.
	joinTimeout = rpc.ConnectTimeout + 5*time.Second
	// connectWait is how long an address that is still being connected to delays the attempt at the next one.
	connectWait = 2 * time.Second
	// A node that cannot join logs a warning after firstWarning, and then at every warningInterval.
	firstWarning, warningInterval = 2 * time.Second, 30 * time.Second
)

// join asks each --join address in turn, until the node has joined or an init has made it a member.
func (b *Bootstrap) join() {
	var conns []*grpc.ClientConn
	for _, address := range b.Join {
		conn, err := b.Dialer.Dial(address)
		if err != nil {
			b.Stop(fmt.Errorf("--join %s: %w", address, err))
			return
		}
		defer func() { _ = conn.Close() }()
		conns = append(conns, conn)
	}
	warnAt := time.Now().Add(firstWarning)
	for !b.IsMember() {
		var refusals []string
		for i, conn := range conns {
			err := b.askToJoin(conn)
			if err == nil {
				return
			}
			refusals = append(refusals, b.Join[i]+": "+status.Convert(err).Message())
		}
		if !b.IsMember() && time.Now().After(warnAt) {
			b.Logger.Warn("waiting to join a cluster, or for `kvctl init`", "answers", strings.Join(refusals, "; "))
			warnAt = time.Now().Add(warningInterval)
		}
		if !syncx.Sleep(b.Serving, joinInterval) {
			return
		}
	}
}

// askToJoin makes one attempt to join. It returns an error only if another attempt is worthwhile.
func (b *Bootstrap) askToJoin(conn *grpc.ClientConn) error {
	if stillConnecting(b.Serving, conn, connectWait) {
		return errors.New("it has not answered yet")
	}
	ctx, cancel := context.WithTimeout(b.Serving, joinTimeout)
	defer cancel()
	admitted, err := peerpb.NewMembershipClient(conn).Join(ctx, &peerpb.JoinRequest{
		Token: b.Dir.Identity.Get().GetToken(), Address: b.Advertise, Zone: b.Zone, Build: b.Build.Proto(), FormerSelf: b.Dir.Returning,
	})
	if version.IsMismatch(err) {
		b.Stop(errors.New(status.Convert(err).Message()))
		return nil
	} else if err != nil {
		return err
	}
	b.entering.Lock()
	defer b.entering.Unlock()
	if !b.IsMember() {
		b.enroll(keyspace.ClusterID(admitted.GetClusterId()), keyspace.NodeID(admitted.GetNode()), admitted.GetState(), false)
	}
	return nil
}
