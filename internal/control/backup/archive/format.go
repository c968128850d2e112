// Package archive reads and writes backup files, and is the caller's side of taking and restoring a
// backup.
//
// A file consists of a magic line, a format version, and frames. A frame is a length, one
// BackupResponse, and the SHA-256 of everything in the file before that sum. So no frame is used until
// it and all earlier ones are known to be intact and in place. A file is complete only if it ends with
// the end frame.
package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"iter"

	"google.golang.org/protobuf/proto"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	magic         = "heatsink backup\n"
	formatVersion = 1
	// maxFrameBytes is the most that a node sends or takes in one message.
	maxFrameBytes = 16 << 20
)

// ErrUnusable matches every error that is about the content of a file.
var ErrUnusable = errors.New("no usable backup")

type unusableError string

func (e unusableError) Error() string      { return string(e) }
func (unusableError) Is(target error) bool { return target == ErrUnusable }

func unusable(format string, args ...any) error { return unusableError(fmt.Sprintf(format, args...)) }

// writer writes a backup file, and refuses any part that a reader would refuse.
type writer struct {
	out     *bufio.Writer
	sum     hash.Hash
	grammar grammar
}

func newWriter(out io.Writer) *writer {
	w := &writer{out: bufio.NewWriter(out), sum: sha256.New()}
	w.put(binary.BigEndian.AppendUint32([]byte(magic), formatVersion))
	return w
}

func (w *writer) put(data []byte) {
	w.sum.Write(data)
	_, _ = w.out.Write(data) // Flush returns the first error
}

func (w *writer) write(part *pb.BackupResponse) error {
	if err := w.grammar.take(part); err != nil {
		return err
	}
	payload, err := proto.Marshal(part)
	if err != nil {
		return err
	}
	if len(payload) > maxFrameBytes {
		return fmt.Errorf("a part is %d bytes; the limit is %d", len(payload), maxFrameBytes)
	}
	w.put(binary.BigEndian.AppendUint32(nil, uint32(len(payload))))
	w.put(payload)
	w.put(w.sum.Sum(nil))
	return w.out.Flush()
}

type reader struct {
	in      io.Reader
	sum     hash.Hash
	offset  int64
	grammar grammar
}

// read yields a file's parts, followed by an error if the file is not intact. It yields the end frame
// only once it knows that nothing follows.
func read(in io.Reader) iter.Seq2[*pb.BackupResponse, error] {
	return func(yield func(*pb.BackupResponse, error) bool) {
		r := &reader{in: bufio.NewReader(in), sum: sha256.New()}
		if err := r.preamble(); err != nil {
			yield(nil, err)
			return
		}
		for !r.grammar.ended {
			if part, err := r.frame(); !yield(part, err) || err != nil {
				return
			}
		}
	}
}

// take returns the bytes that it could read, even together with an error.
func (r *reader) take(n int) ([]byte, error) {
	data := make([]byte, n)
	n, err := io.ReadFull(r.in, data)
	r.sum.Write(data[:n])
	r.offset += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = unusable("it is cut off or damaged: it ends at byte %d, before the backup does", r.offset)
	}
	return data[:n], err
}

func (r *reader) preamble() error {
	head, err := r.take(len(magic) + 4)
	switch n := min(len(head), len(magic)); {
	case len(head) == 0 && errors.Is(err, ErrUnusable):
		return unusable("it is empty")
	case string(head[:n]) != magic[:n]:
		return unusable("it does not begin as a Heatsink backup does; was it compressed, or copied as text?")
	case err != nil:
		return err
	}
	if version := binary.BigEndian.Uint32(head[len(magic):]); version != formatVersion {
		return unusable("it has format version %d and this kvctl reads version %d, so it is damaged or needs a newer kvctl", version, formatVersion)
	}
	return nil
}

func (r *reader) frame() (*pb.BackupResponse, error) {
	at := r.offset
	payload, err := r.payload()
	if err != nil {
		return nil, err
	}
	part := new(pb.BackupResponse)
	if err = proto.Unmarshal(payload, part); err == nil {
		err = r.grammar.take(part)
	}
	if err != nil {
		return nil, unusable("the frame at byte %d is malformed: %v", at, err)
	}
	if r.grammar.ended {
		if extra, err := r.take(1); len(extra) > 0 {
			return nil, unusable("it is damaged: it goes on after the backup's end at byte %d", r.offset-1)
		} else if !errors.Is(err, ErrUnusable) {
			return nil, err
		}
	}
	return part, nil
}

func (r *reader) payload() ([]byte, error) {
	at := r.offset
	head, err := r.take(4)
	if err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(head)
	if length > maxFrameBytes {
		return nil, unusable("it is damaged: the frame at byte %d has an impossible length", at)
	}
	payload, err := r.take(int(length))
	if err != nil {
		return nil, err
	}
	want := r.sum.Sum(nil)
	stored, err := r.take(sha256.Size)
	if err == nil && !bytes.Equal(stored, want) {
		err = unusable("it is damaged: the frame at byte %d does not match its checksum", at)
	}
	return payload, err
}
