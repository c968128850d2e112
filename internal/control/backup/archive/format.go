// Package archive reads and writes backup files, and is the caller's side of taking and restoring a
// backup.
//
// A file consists of a magic line, a format version, and frames. A frame is a length, some compressed
// parts of the backup, and the SHA-256 of everything in the file before that sum. So no frame is used
// until it and all earlier ones are known to be intact and in place. A file is complete only if it
// ends with the backup's end.
//
// Nodes always send all records. This package makes an incremental backup from them (diff.go), and
// turns a chain of files back into all records (apply.go).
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
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	magic = "heatsink backup\n"
	// A frame of plainFormat is one part, as it is. Files are written in compressedFormat.
	plainFormat, compressedFormat = 1, 2
	// maxFrameBytes is the most that a node sends or takes in one message. It bounds a frame both before
	// and after it is compressed.
	maxFrameBytes = 16 << 20
	// batchBytes is the size at which a frame, or a part that this package makes, takes nothing more.
	batchBytes = 256 << 10
)

// The options are constant and valid, so neither constructor fails.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxFrameBytes))
		return decoder
	})
)

// partSeq yields the parts of a backup. An error ends it.
type partSeq = iter.Seq2[*pb.BackupResponse, error]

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
	written uint64
	grammar grammar
	// frame is the encoded BackupFrame that is being filled.
	frame []byte
}

func newWriter(out io.Writer) *writer {
	w := &writer{out: bufio.NewWriter(out), sum: sha256.New()}
	w.put(binary.BigEndian.AppendUint32([]byte(magic), compressedFormat))
	return w
}

func (w *writer) put(data []byte) {
	w.sum.Write(data)
	w.written += uint64(len(data))
	_, _ = w.out.Write(data) // Flush returns the first error
}

func (w *writer) write(part *pb.BackupResponse) (err error) {
	if err := w.grammar.take(part); err != nil {
		return err
	}
	// Two encoded messages, one after the other, are one message with the parts of both.
	if w.frame, err = (proto.MarshalOptions{}).MarshalAppend(w.frame, &pb.BackupFrame{Parts: []*pb.BackupResponse{part}}); err != nil {
		return err
	}
	if len(w.frame) < batchBytes && !w.grammar.ended {
		return nil
	}
	return w.endFrame()
}

func (w *writer) endFrame() error {
	payload := compressor().EncodeAll(w.frame, nil)
	if size := max(len(payload), len(w.frame)); size > maxFrameBytes {
		return fmt.Errorf("a frame is %d bytes; the limit is %d", size, maxFrameBytes)
	}
	w.frame = w.frame[:0]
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
	format  uint32
	// checksum is that of the latest frame.
	checksum []byte
}

func newReader(in io.Reader) *reader { return &reader{in: bufio.NewReader(in), sum: sha256.New()} }

// parts yields a file's parts, followed by an error if the file is not intact. It yields the end only
// once it knows that nothing follows.
func (r *reader) parts(yield func(*pb.BackupResponse, error) bool) {
	err := r.preamble()
	for err == nil && !r.grammar.ended {
		var parts []*pb.BackupResponse
		parts, err = r.frame()
		for _, part := range parts {
			if !yield(part, nil) {
				return
			}
		}
	}
	if err != nil {
		yield(nil, err)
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
		return unusable("it does not begin as a Heatsink backup does; was it compressed again, or copied as text?")
	case err != nil:
		return err
	}
	if r.format = binary.BigEndian.Uint32(head[len(magic):]); r.format != plainFormat && r.format != compressedFormat {
		return unusable("it has format version %d and this kvctl reads versions %d and %d, so it is damaged or needs a newer kvctl", r.format, plainFormat, compressedFormat)
	}
	return nil
}

func (r *reader) frame() ([]*pb.BackupResponse, error) {
	at := r.offset
	payload, err := r.payload()
	if err != nil {
		return nil, err
	}
	parts, err := r.decode(payload)
	for i := 0; i < len(parts) && err == nil; i++ {
		err = r.grammar.take(parts[i])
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
	return parts, nil
}

func (r *reader) decode(payload []byte) ([]*pb.BackupResponse, error) {
	if r.format == plainFormat {
		part := new(pb.BackupResponse)
		return []*pb.BackupResponse{part}, proto.Unmarshal(payload, part)
	}
	encoded, err := decompressor().DecodeAll(payload, nil)
	if err != nil {
		return nil, err
	}
	frame := new(pb.BackupFrame)
	err = proto.Unmarshal(encoded, frame)
	return frame.Parts, err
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
	r.checksum, err = r.take(sha256.Size)
	if err == nil && !bytes.Equal(r.checksum, want) {
		err = unusable("it is damaged: the frame at byte %d does not match its checksum", at)
	}
	return payload, err
}
