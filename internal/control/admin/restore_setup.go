package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// AnyWithKeys looks into each tenant that is listed, since a listing also has those that were only
// created, pinned or protected, and lags behind deletes.
func (b backedUpRecords) AnyWithKeys(ctx context.Context) (keyspace.Tenant, error) {
	for request := new(pb.ListTenantsRequest); ; {
		page, err := b.server.ListTenants(ctx, request)
		if err != nil {
			return "", err
		}
		for _, listed := range page.GetTenants() {
			tenant := keyspace.Tenant(listed.GetName())
			if found, err := purge.HasKeys(ctx, b.server.config.Router, route.Scan{Tenant: tenant}); found || err != nil {
				return tenant, err
			}
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return "", nil
		}
	}
}

// RestoreSetup implements backup.Records.
func (b backedUpRecords) RestoreSetup(ctx context.Context, header *pb.BackupHeader) (restored *pb.RestoredSetup, notes []string, err error) {
	restored = new(pb.RestoredSetup)
	own := b.State(ctx).GetSettings()
	for _, name := range slices.Sorted(maps.Keys(header.GetSettings())) {
		value := header.GetSettings()[name]
		switch err := b.restoreSetting(ctx, own, name, value); {
		case err == nil:
			restored.Settings = append(restored.Settings, name)
		case isRefusal(err):
			notes = append(notes, fmt.Sprintf("setting %.64s, which was %.64s, is not restored: %s", name, value, status.Convert(err).Message()))
		default:
			return nil, nil, err
		}
	}
	added, err := b.restoreTokens(ctx, header.GetTokens())
	if isRefusal(err) {
		return restored, append(notes, "the tokens are not restored: "+status.Convert(err).Message()), nil
	}
	restored.Tokens = added.GetNames()
	return restored, append(notes, added.GetNotes()...), err
}

// isRefusal is true for an error that a repeat would meet again, and that should not keep the keys from being restored.
func isRefusal(err error) bool {
	return slices.Contains([]codes.Code{codes.FailedPrecondition, codes.InvalidArgument, codes.NotFound}, status.Code(err))
}

func (b backedUpRecords) restoreSetting(ctx context.Context, own settings.Overrides, name, value string) error {
	switch chosen, set := own[name]; {
	case set && chosen == value:
		return nil
	case set:
		return status.Errorf(codes.FailedPrecondition, "this cluster has been set to %s", chosen)
	case name == settings.HoldUpgrade:
		return status.Error(codes.FailedPrecondition, "it belongs to an upgrade of the old cluster")
	}
	_, err := b.server.SetSetting(ctx, &pb.SetSettingRequest{Name: name, Value: value})
	return err
}

func (b backedUpRecords) restoreTokens(ctx context.Context, tokens *pb.BackupTokens) (added *peerpb.AddTokensResponse, err error) {
	if len(tokens.GetRecords()) == 0 {
		return nil, nil
	}
	// Otherwise anyone could plant a token now, and use it after the cluster has been secured.
	if auth.From(ctx) == nil {
		return nil, status.Error(codes.FailedPrecondition, "that needs an admin's certificate or token; once this cluster has TLS, run the restore again with --setup only")
	}
	if err := requireVersion(ctx, b.server, version.TokenLifetimes, "restoring tokens"); err != nil {
		return nil, err
	}
	err = b.server.forwarder.atController(ctx, electionTimeout, func(c *controller.Controller) (err error) {
		added, err = c.Tokens.Restore(ctx, tokens)
		return err
	}, func(ctx context.Context, _ pb.AdminClient) error {
		conn, _, err := b.server.config.Agent.ControllerConn()
		if err == nil {
			added, err = peerpb.NewRestoresClient(conn).AddTokens(ctx, tokens)
		}
		return err
	})
	return added, err
}

// Restores implements peerpb.RestoresServer.
type Restores struct {
	peerpb.UnimplementedRestoresServer
	Server *Server
}

// AddTokens implements peerpb.RestoresServer.
func (r Restores) AddTokens(ctx context.Context, tokens *pb.BackupTokens) (*peerpb.AddTokensResponse, error) {
	if _, err := r.Server.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	if auth.From(ctx) == nil { // without TLS, anyone can pass for a member
		return nil, status.Error(codes.FailedPrecondition, "the node that was called talks to other nodes without TLS; restart every node with --tls-mode prefer, and run the restore again with --setup only")
	}
	c := r.Server.config.Agent.Controller()
	if c == nil {
		return nil, controller.ErrNoController
	}
	return c.Tokens.Restore(ctx, tokens)
}
