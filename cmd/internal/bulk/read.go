// Package bulk reads the files of "kvctl import", JSON Lines or CSV, and writes their
// records to a tenant. It holds one record of a file at a time, and guesses nothing:
// what could be read in two ways is an error that names the line.
package bulk

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/input"
)

// maxRecordBytes has room for the largest key and value with every byte escaped.
const maxRecordBytes = 8 << 20

var (
	errTooLong = errors.New("the record that begins here is longer than 8 MiB; a value may have 1 MiB")
	errNotText = errors.New("the text is not UTF-8; save the file as UTF-8, and give other bytes as key_base64 or value_base64")
)

// Line is the number of a line in a file, from 1.
type Line int

// LineError says what is wrong with a file.
type LineError struct {
	line  Line
	cause error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.cause) }

func (e *LineError) Unwrap() error { return e.cause }

// Options adjust how a file is read.
type Options struct {
	// IgnoreOthers drops the columns or fields that mean nothing here, instead of refusing them.
	IgnoreOthers bool
}

// Read yields a file's records in order. Its first line tells the format. An error is
// the last thing that it yields, and is a *LineError unless the reading itself failed.
func Read(file io.Reader, options Options) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		next, err := open(&lines{text: bufio.NewReader(input.Text(file))}, options)
		for err == nil {
			var record Record
			if record, err = next(); err == nil && !yield(record, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(Record{}, err)
		}
	}
}

// open returns a function that gives the next record, or io.EOF.
func open(l *lines, options Options) (func() (Record, error), error) {
	first, err := l.next()
	if err != nil {
		return nil, err
	}
	switch text := strings.TrimSpace(string(first)); {
	case strings.HasPrefix(text, "\x1f\x8b"):
		return nil, &LineError{l.at, errors.New("this is a gzip file; unpack it, as in `zcat FILE | kvctl import -`")}
	case strings.HasPrefix(text, "PK\x03\x04"):
		return nil, &LineError{l.at, errors.New("this is a workbook or a zip file; save the sheet as CSV, or unpack the file")}
	case strings.Contains(text, "\x00"):
		return nil, &LineError{l.at, errNotText}
	case strings.HasPrefix(text, "{"):
		l.held = first
		return (&jsonLines{lines: l, options: options}).next, nil
	case strings.HasPrefix(text, "["):
		return nil, &LineError{l.at, errors.New("this is a JSON array, not one object a line; `jq -c '.[]'` converts it")}
	}
	t, err := openTable(l, first, options)
	return t.next, err
}

// lines reads text line by line.
type lines struct {
	text *bufio.Reader
	// at is the last line read, and held is its text if that is to be read again.
	at   Line
	held []byte
	buf  []byte
}

// next returns the next line that is not blank, which is valid until the next call.
func (l *lines) next() (line []byte, err error) {
	line, l.held = l.held, nil
	for len(bytes.TrimSpace(line)) == 0 && err == nil {
		line, err = l.raw()
	}
	return line, err
}

// raw returns the next line with its ending.
func (l *lines) raw() ([]byte, error) {
	l.at, l.buf = l.at+1, l.buf[:0]
	for {
		part, err := l.text.ReadSlice('\n')
		switch l.buf = append(l.buf, part...); {
		case len(l.buf) > maxRecordBytes:
			return nil, &LineError{l.at, errTooLong}
		case errors.Is(err, input.ErrDamagedUTF16):
			return nil, &LineError{l.at, err}
		case errors.Is(err, io.EOF) && len(l.buf) > 0:
			return l.buf, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return l.buf, err
		}
	}
}
