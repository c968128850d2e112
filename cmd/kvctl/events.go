package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type eventJSON struct {
	Sequence  uint64    `json:"sequence"`
	Time      time.Time `json:"time"`
	Action    string    `json:"action"`
	Diagnosis string    `json:"diagnosis"`
	Subject   string    `json:"subject"`
	Reason    string    `json:"reason"`
	Actor     string    `json:"actor"`
}

func jsonEvent(e *pb.Event) eventJSON {
	return eventJSON{e.Sequence, e.Time.AsTime(), e.Action, e.Diagnosis, e.Subject, e.Reason, e.Actor}
}

// eventLines pads its columns to a fixed width, because --follow prints events one at a time.
func eventLines(w io.Writer, events ...*pb.Event) {
	for _, e := range events {
		subject := e.Subject
		if e.Diagnosis != "" {
			subject += " (" + e.Diagnosis + ")"
		}
		reason := e.Reason
		if e.Actor != "" {
			reason += " [by " + e.Actor + "]"
		}
		linef(w, "%s  %-14s  %s: %s", clock(e.Time.AsTime()), e.Action, subject, reason)
	}
}

func eventsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "events", Short: "Show what the cluster did, and why", Args: arguments(0, 0),
		Long:    "Show what the cluster did, and why, oldest first. A change that somebody asked for\nnames the token, certificate or address that it came from. With --follow, -o json\nprints one object a line.\n\nWith --tenant, it shows only the events about that tenant, its keys and its partitions.",
		Example: "  kvctl events --limit 20\n  kvctl events --since 8h --tenant shop\n  kvctl events --since 23:30\n  kvctl events --follow",
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on showing events as they happen, until Ctrl-C")
	limit := cmd.Flags().Uint32("limit", 0, "only the latest `number` of events so far (default all that are kept)")
	since := cmd.Flags().String("since", "", "only events from this `time` on, such as 90m, 23:30 or \"2027-01-01 23:30\"")
	before := cmd.Flags().Uint64("before", 0, "only events before the one with this `sequence`, which -o json shows")
	cmd.MarkFlagsMutuallyExclusive("before", "follow")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request := &pb.EventsRequest{Limit: *limit, Follow: *follow, Before: *before}
		if cmd.Flags().Changed("tenant") {
			request.Tenant = a.conn.tenant
		}
		if cmd.Flags().Changed("since") {
			from, err := parseSince(*since, time.Now())
			if err != nil {
				return err
			}
			request.Since = timestamppb.New(from)
		}
		if *follow {
			return a.conn.withAdmin(cmd, reads|long, func(ctx context.Context, admin pb.AdminClient) error {
				return followEvents(ctx, a.conn, a.out, admin, request)
			})
		}
		return call(a.conn, cmd, reads, admincall.Collected(pb.AdminClient.Events), request, func(events []*pb.Event) error {
			return a.out.print(each(events, jsonEvent), func(w io.Writer) { eventLines(w, events...) })
		})
	}
	return cmd
}

// parseSince reads a duration before now, a time of day within the last 24 hours, or a date with or
// without a time. Without a zone, they are in that of now, as the events are shown.
func parseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if at, err := time.Parse(layout, text); err == nil {
			at = time.Date(now.Year(), now.Month(), now.Day(), at.Hour(), at.Minute(), at.Second(), 0, now.Location())
			if at.After(now) {
				at = at.AddDate(0, 0, -1)
			}
			return at, nil
		}
	}
	return time.Time{}, usagef(`--since is %q; it must be a duration such as 90m or 48h, or a time such as 23:30 or "2027-01-01 23:30"`, text)
}

// followEvents prints events as they happen. If its node or the controller goes away, it resumes
// after the last event that it printed. It gives up if the stream stays lost for --timeout.
func followEvents(ctx context.Context, conn *connector, out *output, admin pb.AdminClient, request *pb.EventsRequest) error {
	credentials, err := conn.credentials()
	if err != nil {
		return err
	}
	var lost time.Time
	for {
		began, secret := time.Now(), credentials.Source.Secret()
		stream, err := admin.Events(ctx, request)
		if err == nil {
			err = receive(stream, func(e *pb.Event) error {
				request.After, request.Limit, lost = e.Sequence, 0, time.Time{}
				return printEvent(out, e)
			})
		}
		switch {
		case ctx.Err() != nil, status.Code(err) == codes.DeadlineExceeded:
			return nil
		case status.Code(err) == codes.Unauthenticated && credentials.Source.Refresh(ctx, 0) != secret: // the token has been rotated
		case err != nil && status.Code(err) != codes.Unavailable:
			return err
		case lost.IsZero() || time.Since(began) > conn.timeout:
			lost = time.Now()
			out.notef("lost the stream of events; trying again")
		case time.Since(lost) > conn.timeout:
			return fmt.Errorf("no events for %s: %s", conn.timeout, status.Convert(err).Message())
		}
		pause(ctx)
	}
}

func printEvent(out *output, e *pb.Event) error {
	if !out.json() {
		return out.printText(func(w io.Writer) { eventLines(w, e) })
	}
	line, err := plain.JSON(jsonEvent(e), "")
	if err != nil {
		return err
	}
	return out.write(line)
}
