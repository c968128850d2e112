package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type progressStream = grpc.ServerStreamingClient[pb.Progress]

// withProgress runs a long change, showing its progress and then its result.
func (a *app) withProgress(cmd *cobra.Command, begin func(context.Context, pb.AdminClient) (progressStream, error)) error {
	return a.withAdmin(cmd, changes|long, func(ctx context.Context, admin pb.AdminClient) error {
		stream, err := begin(ctx, admin)
		if err != nil {
			return err
		}
		last, err := a.showProgress(stream)
		if err != nil {
			return err
		}
		return a.print(struct {
			Result string `json:"result"`
		}{last.GetMessage()}, func(w io.Writer) { row(w, last.GetMessage()) })
	})
}

// showProgress returns the stream's last line. That one is the result, and is not
// also shown as progress: each line is held back briefly, in case the end follows.
func (a *app) showProgress(stream progressStream) (last *pb.Progress, err error) {
	const holdBack = 100 * time.Millisecond
	show, timer := func() {}, time.NewTimer(holdBack)
	err = receive(stream, func(p *pb.Progress) error {
		show()
		last, show = p, sync.OnceFunc(func() {
			if p.Total > 0 {
				a.progressf("[%d/%d] %s", p.Done, p.Total, p.Message)
			} else {
				a.progressf("%s", p.Message)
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

// everySecond paces progress, of which quick work shows none.
func everySecond() *rate.Limiter {
	limiter := rate.NewLimiter(rate.Every(time.Second), 1)
	limiter.Allow()
	return limiter
}

// progressf is notef for a line that, in a terminal, the next one replaces.
func (a *app) progressf(format string, args ...any) {
	if !a.stderrIsTerminal {
		a.notef(format, args...)
		return
	}
	const narrowTerminal = 79 // a line that wraps cannot be replaced
	a.notes.Lock()
	defer a.notes.Unlock()
	a.progressShown = true
	_, _ = fmt.Fprintf(a.stderr, "\r\x1b[K%.*s", narrowTerminal, plain.Text(fmt.Sprintf(format, args...)))
}

func (a *app) clearProgress() {
	a.notes.Lock()
	defer a.notes.Unlock()
	if a.progressShown {
		a.progressShown = false
		_, _ = io.WriteString(a.stderr, "\r\x1b[K")
	}
}
