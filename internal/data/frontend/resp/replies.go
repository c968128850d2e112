package resp

import (
	"errors"
	"os"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Replies are sent once they have flushBytes, or there is nothing more to read.
const flushBytes = 32 << 10

// answered is what a command returns if it has given its reply itself, or is to have none.
var answered wire.Reply

// replyWriter encodes a connection's replies, and sends them in batches.
type replyWriter struct {
	socket  *socket
	session *session
	memory  *holdings
	counts  *metrics.RESP

	unsent []byte
	// closing is set once no further command may run or be answered.
	closing bool
}

func (w *replyWriter) reply(reply wire.Reply) {
	if w.makeRoom(reply.Bytes()) {
		w.unsent = reply.Append(w.unsent, w.session.protocol)
		w.count(reply.Kind)
	}
}

// relay is reply for one that is encoded already.
func (w *replyWriter) relay(encoded []byte) {
	if w.makeRoom(len(encoded)) {
		w.unsent = append(w.unsent, encoded...)
		w.count(wire.Kind(encoded[0]))
	}
}

// give is reply for one that may be answered.
func (w *replyWriter) give(reply wire.Reply) {
	if reply.Kind != answered.Kind {
		w.reply(reply)
	}
}

// count accounts for the reply that has just been added.
func (w *replyWriter) count(kind wire.Kind) {
	w.memory.replyBytes = len(w.unsent)
	if kind == wire.KindError {
		w.counts.Errors.Add(1)
	}
}

// makeRoom reports whether a reply may be given. If there is no room, no error can stand in for it, since
// its command has taken effect.
func (w *replyWriter) makeRoom(bytes int) bool {
	if len(w.unsent) >= flushBytes {
		w.flush()
	}
	if bytes >= allowanceBytes && !w.memory.fit(bytes) {
		w.drop(metrics.DropNoRoom)
	}
	return !w.closing
}

func (w *replyWriter) flush() {
	send := w.socket.send
	if w.session.isGuest() {
		send = w.socket.sendToGuest
	}
	if err := send(w.unsent); errors.Is(err, os.ErrDeadlineExceeded) {
		w.drop(metrics.DropNotReading)
	} else if err != nil {
		w.closing = true
	}
	if w.unsent = w.unsent[:0]; cap(w.unsent) > 2*flushBytes {
		w.unsent = nil
	}
	w.memory.replyBytes = 0
	w.memory.fit(0)
}

// drop ends the connection after the replies that it has given so far.
func (w *replyWriter) drop(why metrics.Drop) {
	if !w.closing {
		w.closing = true
		w.counts.Drops[why].Add(1)
	}
}

// writeError is errorOf for a write. To a Redis client any error means "not applied", and only a lost
// connection leaves that open. So if the outcome is unknown, the connection is dropped.
func (w *replyWriter) writeError(refusal *pb.Result) wire.Reply {
	if refusal.Code == pb.Code_CODE_UNKNOWN {
		w.drop(metrics.DropUnknownOutcome)
		return answered
	}
	return errorOf(refusal)
}
