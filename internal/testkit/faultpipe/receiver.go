package faultpipe

import (
	"encoding/json"
	"io"
	"sync/atomic"
	"time"
)

// Receiver is kvd's end of the pipe. It is safe for concurrent use.
type Receiver struct {
	reports io.Writer
	exit    func(code int)
	current atomic.Pointer[received]
}

type received struct {
	Faults
	replaced chan struct{}
}

// Receive waits for the first Faults, and follows later ones for as long as the process lives. It
// calls exit when the input ends, or when kvd is to crash.
func Receive(faults io.Reader, reports io.Writer, exit func(code int)) *Receiver {
	r := &Receiver{reports: reports, exit: exit}
	first := make(chan struct{})
	r.current.Store(&received{replaced: first})
	go func() {
		for decoder := json.NewDecoder(faults); ; {
			next := &received{replaced: make(chan struct{})}
			if decoder.Decode(&next.Faults) != nil {
				exit(1)
				return
			}
			close(r.current.Swap(next).replaced)
		}
	}()
	<-first
	return r
}

// ClockOffset returns how far the wall clock is to be off.
func (r *Receiver) ClockOffset() time.Duration { return r.current.Load().ClockOffset }

// Reached crashes or waits at a crash point, if the faults name it.
func (r *Receiver) Reached(point string) {
	faults := r.current.Load()
	switch point {
	case faults.CrashAt:
		r.exit(CrashExitCode)
	case faults.HoldAt:
		_, _ = io.WriteString(r.reports, point+"\n")
		for ; faults.HoldAt == point; faults = r.current.Load() {
			<-faults.replaced
		}
	}
}
