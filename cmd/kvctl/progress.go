package main

import (
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type progressStream = grpc.ServerStreamingClient[pb.Progress]

// longChange makes an Admin call that streams its progress. It shows the progress, and then prints
// the result.
func longChange[Request any](a *app, cmd *cobra.Command, method admincall.Method[Request, progressStream], request Request) error {
	return call(a.conn, cmd, changes|long, method, request, func(stream progressStream) error {
		last, err := a.out.showProgress(stream)
		if err != nil {
			return err
		}
		return a.out.print(struct {
			Result string `json:"result"`
		}{last.GetMessage()}, func(w io.Writer) { row(w, last.GetMessage()) })
	})
}

// showProgress shows a stream's messages as progress, and returns the last one, which is the
// result. It holds each message back briefly, so that the result is not shown as progress too.
func (o *output) showProgress(stream progressStream) (last *pb.Progress, err error) {
	const holdBack = 100 * time.Millisecond
	show, timer := func() {}, time.NewTimer(holdBack)
	err = receive(stream, func(p *pb.Progress) error {
		show()
		last, show = p, sync.OnceFunc(func() {
			if p.Total > 0 {
				o.progressf("[%d/%d] %s", p.Done, p.Total, p.Message)
			} else {
				o.progressf("%s", p.Message)
			}
		})
		timer = time.AfterFunc(holdBack, show)
		return nil
	})
	if !timer.Stop() || err != nil {
		show() // or waits for the timer's call to finish
	}
	return last, err
}

// everySecond paces lines of progress. It allows none in the first second, so quick work shows none.
func everySecond() *rate.Sometimes {
	pace := &rate.Sometimes{Interval: time.Second}
	pace.Do(func() {})
	return pace
}
