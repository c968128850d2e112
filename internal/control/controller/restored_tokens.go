package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Restore stores a backup's tokens whole, with their expiries and old secrets. It removes and alters
// no token of the cluster's own, so the caller cannot be locked out.
func (t *Tokens) Restore(ctx context.Context, backedUp *pb.BackupTokens) (*peerpb.AddTokensResponse, error) {
	response := new(peerpb.AddTokensResponse)
	err := t.store.review(func(state *peerpb.ClusterState) []metastore.Event {
		added := 0
		for i, record := range backedUp.GetRecords() {
			stored, err := decodeToken(record)
			if err != nil {
				response.Notes = append(response.Notes, fmt.Sprintf("token %d of the backup is not restored: %v", i+1, err))
				continue
			}
			name := stored.GetToken().GetName()
			_, taken := findToken(state.GetAccess(), name)
			switch access, err := withToken(state.GetAccess(), stored); {
			case err == nil:
				state.Access, added = access, added+1
				fallthrough
			case errors.Is(err, errUnchanged):
				response.Names = append(response.Names, name)
			case taken:
				response.Notes = append(response.Notes, fmt.Sprintf("token %s is not restored: this cluster has another of that name, which stays", name))
			default:
				response.Notes = append(response.Notes, fmt.Sprintf("token %s is not restored: %s", name, status.Convert(err).Message()))
			}
		}
		if added == 0 {
			return nil
		}
		return []metastore.Event{by(ctx, about("token", "the cluster", "An operator restored %s from a backup.", plural(added, "token")))}
	})
	if err != nil {
		return nil, err
	}
	t.confirm(ctx)
	return response, nil
}

// decodeToken refuses a record that no cluster can have written, since every node will rely on its form.
func decodeToken(record []byte) (*peerpb.StoredToken, error) {
	stored := new(peerpb.StoredToken)
	if err := proto.Unmarshal(record, stored); err != nil {
		return nil, err
	}
	if len(stored.GetSecretSha256()) != sha256.Size || slices.ContainsFunc(stored.GetOldSecrets(), func(old *peerpb.OldSecret) bool { return len(old.GetSha256()) != sha256.Size }) {
		return nil, errors.New("the hash of a secret has the wrong length")
	}
	_, err := auth.Tidy(stored.GetToken())
	return stored, err
}
