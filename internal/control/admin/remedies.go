package admin

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxListedSpans bounds the list of remedies. Spans are never undone, whereas all others have limits of their own.
const maxListedSpans = 100

// describeRemedies lists the remedies in force: those that the planner knows of, cached keys, and bucketed spans.
func describeRemedies(o *controller.Overview, known []placement.Remedy) (all []*pb.RemedyStatus) {
	coolDown := metastore.Settings(o.State).CoolDown
	for _, r := range known {
		described := describeRemedy(r)
		switch {
		case r.ByOperator:
			described.Until = "until an operator ends it"
		case r.ByReflex:
			described.Until = "for as long as the heat lasts"
		case r.Ends.IsZero():
			described.Until = fmt.Sprintf("until %s after the heat has gone", settings.FormatDuration(coolDown))
		default:
			described.EndTime, described.Until = timestamppb.New(r.Ends), forAnother(r.Ends.Sub(o.Now))+", unless the heat returns"
		}
		all = append(all, described)
	}
	for _, key := range o.State.GetCachedKeys() {
		if ends := time.Unix(0, key.GetUntil()); ends.After(o.Now) {
			described := describeRemedy(placement.Remedy{Action: cacheRemedy, Key: keyspace.Address(key.GetAddress())})
			described.EndTime, described.Until = timestamppb.New(ends), forAnother(ends.Sub(o.Now))
			all = append(all, described)
		}
	}
	return append(all, describeBuckets(o)...)
}

func describeRemedy(r placement.Remedy) *pb.RemedyStatus {
	described := &pb.RemedyStatus{Remedy: string(r.Action), Tenant: string(r.Tenant)}
	if r.Key != "" {
		tenant, _, key := r.Key.Decode()
		described.Tenant, described.Key = string(tenant), key
	} else if r.Tenant == "" {
		described.Range = fmt.Sprintf("from %s to %s", r.Range.Start, r.Range.End)
	}
	return described
}

func forAnother(left time.Duration) string {
	return "for another " + settings.FormatDuration(max(left.Round(time.Second), time.Second))
}

// describeBuckets leaves out the spans of tenants with the hash layout, which are no remedy.
func describeBuckets(o *controller.Overview) (all []*pb.RemedyStatus) {
	listed := map[keyspace.Address]bool{} // a span is listed by each partition that it overlaps
	for _, p := range o.Partitions {
		for _, span := range p.Spans {
			if listed[span.Start] || len(all) == maxListedSpans {
				continue
			}
			if listed[span.Start] = true; o.HashOf(span.Start.Tenant()) == nil {
				all = append(all, &pb.RemedyStatus{Remedy: string(placement.Bucket), Range: describeSpan(&span).GetText(), Until: "for good"})
			}
		}
	}
	return all
}
