package resp

import (
	"cmp"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// A write that has not finished after stallTime starts the reading ahead.
	stallTime = 20 * time.Millisecond
	// From then on, a client must take each chunk of its replies within writeTimeout.
	writeTimeout = time.Minute
	chunkBytes   = 64 << 10
	// maxAheadBytes bounds what is read of a client that is not reading its replies.
	maxAheadBytes = 64 << 20
	// lingerTime is how long a connection that is being closed waits for the client to see that.
	lingerTime = 500 * time.Millisecond
)

// socket is a client's connection. Many clients send a whole pipeline before they read any reply, so a server
// that stops reading while it writes would deadlock with them. Once a write has stalled, a goroutine therefore
// reads ahead into a bounded queue. No command runs meanwhile, so replies never pile up.
type socket struct {
	net.Conn
	stall *time.Timer
	// readingAhead belongs to the connection's goroutine. Once it is set, it stays so.
	readingAhead bool
	// arrived and taken wake the connection's goroutine and the one that reads ahead, which closes ended.
	arrived, taken syncx.Signal
	ended          chan struct{}

	mu     sync.Mutex
	chunks [][]byte
	bytes  int
	share  share
	// err is why nothing more will be queued.
	err error
}

func newSocket(conn net.Conn, b *budget) *socket {
	s := &socket{Conn: conn, share: share{budget: b}, arrived: syncx.NewSignal(), taken: syncx.NewSignal(), ended: make(chan struct{})}
	s.stall = time.AfterFunc(time.Hour, s.readAhead)
	s.stall.Stop()
	return s
}

// sendToGuest never reads ahead, so a client that has not authenticated takes nothing from the budget.
func (s *socket) sendToGuest(out []byte) error {
	if len(out) == 0 {
		return nil
	}
	_ = s.SetWriteDeadline(time.Now().Add(authTimeout)) // the write fails too if this does
	_, err := s.Write(out)
	return cmp.Or(err, s.SetWriteDeadline(time.Time{}))
}

func (s *socket) send(out []byte) error {
	for chunk := range slices.Chunk(out, chunkBytes) {
		if s.readingAhead {
			_ = s.SetWriteDeadline(time.Now().Add(writeTimeout)) // the write fails too if this does
		} else {
			s.stall.Reset(stallTime)
		}
		_, err := s.Write(chunk)
		if s.readingAhead = s.readingAhead || !s.stall.Stop(); err != nil {
			return err
		}
	}
	return nil
}

func (s *socket) readAhead() {
	defer close(s.ended)
	_ = s.SetWriteDeadline(time.Now().Add(writeTimeout))
	for buffer := make([]byte, chunkBytes/4); s.awaitRoom(len(buffer)); {
		n, err := s.Conn.Read(buffer)
		s.mu.Lock()
		if last := len(s.chunks) - 1; last >= 0 && len(s.chunks[last]) < chunkBytes {
			s.chunks[last] = append(s.chunks[last], buffer[:n]...)
		} else if n > 0 {
			s.chunks = append(s.chunks, slices.Clone(buffer[:n]))
		}
		if s.bytes += n; err != nil {
			s.err = err
		}
		s.mu.Unlock()
		s.arrived.Raise()
	}
}

// awaitRoom reports false once nothing more is to be read. An empty queue always has room.
func (s *socket) awaitRoom(bytes int) bool {
	for {
		s.mu.Lock()
		open, room := s.err == nil, s.bytes+bytes <= maxAheadBytes && s.share.fit(s.bytes+bytes)
		s.mu.Unlock()
		if !open || room {
			return open
		}
		<-s.taken
	}
}

func (s *socket) Read(into []byte) (int, error) {
	if !s.readingAhead {
		return s.Conn.Read(into)
	}
	for {
		if n, err := s.dequeue(into); n > 0 || err != nil {
			s.taken.Raise()
			return n, err
		}
		<-s.arrived
	}
}

func (s *socket) dequeue(into []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.chunks) == 0 {
		return 0, s.err
	}
	n := copy(into, s.chunks[0])
	if s.chunks[0], s.bytes = s.chunks[0][n:], s.bytes-n; len(s.chunks[0]) == 0 {
		s.chunks[0], s.chunks = nil, s.chunks[1:]
	}
	return n, nil
}

// linger lets the client receive what has been sent. Closing a socket with unread input would reset it,
// which can destroy replies on their way.
func (s *socket) linger() {
	if half, ok := s.Conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = s.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{s})
	}
}

func (s *socket) close() {
	_ = s.Close()
	if s.readingAhead {
		s.mu.Lock()
		s.err = net.ErrClosed
		s.mu.Unlock()
		s.taken.Raise()
		<-s.ended
		s.share.fit(0)
	}
}
