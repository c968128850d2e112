package metastore

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// lastBackupKey is part of the disk format. Earlier releases never read it.
const lastBackupKey = "last-backup"

// LastBackup returns the time as of which the whole cluster was last backed up, or the start of Unix
// time if it never was.
func (r Records) LastBackup(ctx context.Context) (time.Time, error) {
	asOf := new(timestamppb.Timestamp)
	_, err := r.get(ctx, lastBackupKey, asOf)
	return asOf.AsTime(), err
}

// SetLastBackup stores that time.
func (r Records) SetLastBackup(ctx context.Context, asOf *timestamppb.Timestamp) error {
	_, err := r.put(ctx, lastBackupKey, asOf, nil)
	return err
}
