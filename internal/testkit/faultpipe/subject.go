package faultpipe

import (
	"encoding/json"
	"io"
	"sync/atomic"
	"time"
)

// Subject is kvd's end of the pipe. It is safe for concurrent use.
type Subject struct {
	reports io.Writer
	exit    func(code int)
	current atomic.Pointer[standing]
}

type standing struct {
	Orders
	replaced chan struct{}
}

// Obey waits for the first orders, and follows later ones for as long as the
// process lives. It calls exit when they end or tell it to crash.
func Obey(orders io.Reader, reports io.Writer, exit func(code int)) *Subject {
	s := &Subject{reports: reports, exit: exit}
	first := make(chan struct{})
	s.current.Store(&standing{replaced: first})
	go func() {
		for decoder := json.NewDecoder(orders); ; {
			next := &standing{replaced: make(chan struct{})}
			if decoder.Decode(&next.Orders) != nil {
				exit(1)
				return
			}
			close(s.current.Swap(next).replaced)
		}
	}()
	<-first
	return s
}

// ClockOffset returns how far the wall clock is to be off.
func (s *Subject) ClockOffset() time.Duration { return s.current.Load().ClockOffset }

// Reached does what is ordered for a crash point.
func (s *Subject) Reached(point string) {
	orders := s.current.Load()
	switch point {
	case orders.CrashAt:
		s.exit(CrashExitCode)
	case orders.HoldAt:
		_, _ = io.WriteString(s.reports, point+"\n")
		for ; orders.HoldAt == point; orders = s.current.Load() {
			<-orders.replaced
		}
	}
}
