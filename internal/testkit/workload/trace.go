package workload

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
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

const (
	// How far down a header may be, below titles and comments.
	headerWithinLines = 20
	separators        = ",;\t| "
)

// looksLikeRow reports whether a line has an operation in a field of its own.
func looksLikeRow(line string) bool {
	fields := strings.FieldsFunc(strings.ToLower(strings.TrimSpace(line)), func(c rune) bool { return strings.ContainsRune(separators, c) })
	return len(fields) > 1 && slices.ContainsFunc(fields, func(field string) bool {
		_, isVerb := verbs[strings.Trim(field, `"`)]
		return isVerb
	})
}

// header says where a table's columns are; one that is absent is at -1.
type header struct {
	line, columns      int
	separator          rune
	op, key, valueSize int
}

func findHeader(text string) (h header, rows string, found bool) {
	first := true
	for number := 1; number <= headerWithinLines && text != ""; number++ {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		for _, separator := range separators {
			names, _ := splitterFor(separator).Split(line, input.NoMoreLines) // a line that is not CSV is no header
			h := parseHeader(names)
			// With no other known column, a title or a key could pass for a header.
			if h.key >= 0 && (h.op >= 0 || h.valueSize >= 0 || first && separator != ' ') {
				h.line, h.separator = number, separator
				return h, text, true
			}
		}
		first = first && strings.TrimSpace(line) == ""
	}
	return header{}, "", false
}

var notInColumnName = regexp.MustCompile(`[^a-z0-9]`)

func parseHeader(names []string) header {
	column := func(spellings ...string) int {
		return slices.IndexFunc(names, func(name string) bool {
			return slices.Contains(spellings, notInColumnName.ReplaceAllString(strings.ToLower(name), ""))
		})
	}
	return header{
		columns: len(names), key: column("key"),
		op: column("op", "operation", "command"), valueSize: column("valuesize", "size", "valuebytes"),
	}
}

func splitterFor(separator rune) *input.RowSplitter {
	return &input.RowSplitter{Separator: separator, TrimLeadingSpace: separator != '\t'}
}

func (t *trace) readTable(h header, rows string) error {
	splitter, linesRead := splitterFor(h.separator), h.line
	nextLine := func() (line string, _ error) {
		if rows == "" {
			return "", io.EOF
		}
		line, rows, _ = strings.Cut(rows, "\n")
		linesRead++
		return line + "\n", nil
	}
	for line, end := nextLine(); end == nil; line, end = nextLine() {
		number := linesRead
		fields, err := splitter.Split(line, nextLine)
		if err == nil {
			err = t.addRow(h, fields)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return nil
}

func (t *trace) addRow(h header, fields []string) error {
	for len(fields) > 0 && strings.TrimSpace(fields[len(fields)-1]) == "" {
		fields = fields[:len(fields)-1]
	}
	if len(fields) == 0 {
		return nil
	}
	if len(fields) > h.columns {
		return fmt.Errorf("%d fields, but the header has %d; put quotes around a field that holds %q", len(fields), h.columns, h.separator)
	}
	field := func(column int) string {
		if column < 0 || column >= len(fields) {
			return ""
		}
		return strings.TrimSpace(fields[column])
	}
	v, known := verbs[strings.ToLower(field(h.op))]
	if h.op >= 0 && !known {
		if again := parseHeader(fields); again.op == h.op && again.key == h.key {
			return nil // files that were joined repeat their header
		}
		return fmt.Errorf("op is %.40q; it must be get, put or delete", field(h.op))
	}
	size, err := parseValueSize(field(h.valueSize))
	if err != nil {
		return err
	}
	return t.add(v, field(h.key), size)
}

// parseValueSize takes 512.0, as data frames write it, but not 1.000, which may
// mean a thousand.
func parseValueSize(field string) (int, error) {
	if field == "" {
		return defaultValueBytes, nil
	}
	size, err := input.Uint(strings.TrimSuffix(strings.TrimSuffix(field, ".00"), ".0"), 64)
	if err != nil || size > operation.MaxValueBytes {
		return 0, fmt.Errorf("value_size is %.40q; it must be a number of bytes in plain digits, at most %d", field, operation.MaxValueBytes)
	}
	return int(size), nil
}
