package admin

import (
	"context"
	"sync"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// backupRecorder passes on the parts of a backup of the whole cluster, and stores its time once the last has been sent.
type backupRecorder struct {
	records metastore.Records
	stream  pb.Admin_BackupServer
	asOf    *timestamppb.Timestamp
	storing sync.WaitGroup
}

func (r *backupRecorder) send(part *pb.BackupResponse) error {
	if header := part.GetHeader(); header != nil {
		r.asOf = header.GetTime()
	}
	err := r.stream.Send(part)
	if err == nil && part.GetEnd() != nil {
		r.storing.Go(func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(r.stream.Context()), electionTimeout)
			defer cancel()
			_ = r.records.SetLastBackup(ctx, r.asOf) // the backup is good all the same, and an alert errs on the safe side
		})
	}
	return err
}
