package workload

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

const maxTraceBytes = 1 << 30

type verb uint8

const (
	verbGet verb = iota
	verbPut
	verbDelete
)

var verbs = map[string]verb{
	"get": verbGet, "gets": verbGet, "read": verbGet,
	"put": verbPut, "set": verbPut, "write": verbPut, "update": verbPut, "insert": verbPut,
	"delete": verbDelete, "del": verbDelete,
}

type request struct {
	key        int32 // its number
	valueBytes int32
	verb       verb
}

type trace struct {
	requests []request
	keys     []string // by number
	numbers  map[string]int32
}

// readTrace reads one key a line, which are all reads, or a table whose header
// names the columns key and, optionally, op and value_size. Blank lines and the
// spaces around a field mean nothing.
func readTrace(file io.Reader) (*trace, error) {
	content, err := io.ReadAll(io.LimitReader(input.Text(file), maxTraceBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxTraceBytes {
		return nil, errors.New("the trace is over 1 GiB; replay a part of it")
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(content))
	if i := strings.IndexByte(text, 0); i >= 0 {
		return nil, fmt.Errorf("line %d: a zero byte, so this is not text; unpack the file, or save it as UTF-8 CSV", 1+strings.Count(text[:i], "\n"))
	}

	t := &trace{numbers: map[string]int32{}}
	if h, rows, found := findHeader(text); found {
		err = t.readTable(h, rows)
	} else {
		err = t.readKeys(text)
	}
	if err == nil && len(t.requests) == 0 {
		err = errors.New("the trace holds no requests")
	}
	return t, err
}

func (t *trace) add(v verb, key string, valueBytes int) error {
	if len(key) == 0 || len(key) > operation.MaxKeyBytes {
		return fmt.Errorf("key is %d bytes; it must be 1 to %d", len(key), operation.MaxKeyBytes)
	}
	number, known := t.numbers[key]
	if !known {
		key, number = strings.Clone(key), int32(len(t.keys)) // lets go of the file's text
		t.numbers[key], t.keys = number, append(t.keys, key)
	}
	t.requests = append(t.requests, request{key: number, valueBytes: int32(valueBytes), verb: v})
	return nil
}

func (t *trace) readKeys(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		key := strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")) // a mark is left by joining files
		if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
			key = strings.ReplaceAll(key[1:len(key)-1], `""`, `"`)
		}
		if key == "" {
			continue
		}
		if len(t.requests) < headerWithinLines && looksLikeRow(line) {
			return fmt.Errorf("line %d: %.60q looks like a row of a table, but no header names its columns; begin the file with a line such as op,key,value_size", number, strings.TrimSpace(line))
		}
		if err := t.add(verbGet, key, defaultValueBytes); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return nil
}
