package bulk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const separators = ",;\t|"

// table reads CSV. Its header tells the separator, and whether a space follows each.
type table struct {
	lines    *lines
	splitter input.RowSplitter
	names    []string
	columns  []field
}

func openTable(l *lines, header []byte, options Options) (t *table, err error) {
	// Spreadsheets put "sep=;" or empty cells above a header.
	for len(bytes.Trim(bytes.TrimPrefix(header, []byte("sep=")), separators+" \r\n")) == 0 {
		if header, err = l.next(); err != nil {
			return nil, err
		}
	}
	t = &table{lines: l}
	if err = t.readHeader(strings.TrimRight(string(header), "\r\n")); err == nil {
		err = t.checkColumns(options)
	}
	if err != nil {
		return nil, &LineError{l.at, err}
	}
	return t, nil
}

func (t *table) readHeader(header string) error {
	switch {
	case !utf8.ValidString(header):
		return errNotText
	case strings.Contains(header, "\r"):
		return input.ErrLoneCR
	}
	hint := "; the file must begin with one of those, so remove any title or comment above it"
	for _, separator := range separators {
		splitter := input.RowSplitter{Separator: separator, TrimLeadingSpace: separator != '\t' && strings.Contains(header, string(separator)+" ")}
		t.names, _ = splitter.Split(header, input.NoMoreLines) // with the wrong separator, the columns are not found
		t.columns = slicex.Map(t.names, fieldNamed)
		switch {
		case t.has(key) && t.has(value):
			t.splitter = splitter
			return nil
		case t.has(key):
			hint = ": it has no column named value"
		case t.has(value):
			hint = ": it has no column named key"
		}
	}
	return fmt.Errorf("%.60q is neither a JSON object nor a CSV header with the columns key and value%s", header, hint)
}

func (t *table) has(f field) bool {
	return slices.Contains(t.columns, f) || slices.Contains(t.columns, f.base64())
}

func (t *table) checkColumns(options Options) error {
	for i, f := range t.columns {
		switch {
		case f != "" && !f.known() && !options.IgnoreOthers:
			return errUnknown(t.names[i])
		case f.known() && slices.Index(t.columns, f) != i:
			return fmt.Errorf("there are two %s columns", f)
		case f == "" && options.IgnoreOthers:
			t.columns[i] = "unnamed"
		}
	}
	return nil
}

func (t *table) next() (Record, error) {
	for {
		first, err := t.lines.next()
		if err != nil {
			return Record{}, err
		}
		line, text := t.lines.at, string(first)
		cells, err := t.row(text)
		if err != nil {
			return Record{}, err
		}
		// Spaces are data only where someone has put quotes around them.
		if content := strings.Join(cells, ""); content == "" || strings.TrimSpace(content) == "" && !strings.Contains(text, `"`) {
			continue
		}
		record, err := t.record(line, cells)
		if err != nil {
			return Record{}, &LineError{line, err}
		}
		return record, nil
	}
}

// row returns the cells of the row that begins with the line just read. It bounds the
// row's size, so that a quote left open cannot fill the memory.
func (t *table) row(first string) ([]string, error) {
	line, size := t.lines.at, len(first)
	var unread error
	cells, err := t.splitter.Split(first, func() (string, error) {
		text, err := t.lines.raw()
		if size += len(text); size > maxRecordBytes || errors.Is(err, errTooLong) {
			return "", fmt.Errorf("%w; is a quote left open?", errTooLong)
		}
		if !errors.Is(err, io.EOF) {
			unread = err
		}
		return string(text), err
	})
	switch {
	case unread != nil:
		return nil, unread
	case err != nil:
		return nil, &LineError{line, err}
	}
	return cells, nil
}

func (t *table) record(line Line, cells []string) (Record, error) {
	fs := fields{}
	for i, cell := range cells {
		switch {
		case i >= len(t.columns) && cell != "":
			return Record{}, fmt.Errorf("there are %d cells under %d columns; quote a cell that holds %q", len(cells), len(t.columns), t.splitter.Separator)
		case i >= len(t.columns):
		case t.columns[i] == "" && cell != "":
			return Record{}, fmt.Errorf("column %d has no name; name it, or drop it with --ignore-others", i+1)
		case (t.columns[i] == key || t.columns[i] == value) && strings.HasSuffix(t.names[i], " ") && strings.HasSuffix(cell, " "):
			return Record{}, fmt.Errorf("%.60q ends with a space, and so does its column's name; remove the padding, or just the header's to keep the spaces", cell)
		default:
			fs[t.columns[i]] = cell
		}
	}
	if fieldNamed(strings.TrimPrefix(fs[key], "\ufeff")) == key && fieldNamed(fs[value]) == value {
		return Record{}, errors.New("this repeats the header; remove it, or use JSON Lines if it is a record")
	}
	for _, f := range []field{key, value} { // of two columns for one thing, a row fills one
		if text, hasText := fs[f]; hasText && fs[f.base64()] == "" {
			delete(fs, f.base64())
		} else if text == "" {
			delete(fs, f)
		}
	}
	return fs.record(line)
}
