package workload

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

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
