package bulk

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const separators = ",;\t|"

// table reads CSV. Its header tells the separator, and whether a space follows each.
type table struct {
	rows *csv.Reader
	// budget is renewed for each row, so that a quote left open cannot fill the memory.
	budget     *io.LimitedReader
	headerLine Line
	names      []string
	columns    []field
}

func openTable(l *lines, header []byte, options Options) (t *table, err error) {
	// Spreadsheets put "sep=;" or empty cells above a header.
	for len(bytes.Trim(bytes.TrimPrefix(header, []byte("sep=")), separators+" \r\n")) == 0 {
		if header, err = l.next(); err != nil {
			return nil, err
		}
	}
	t = &table{headerLine: l.at, budget: &io.LimitedReader{R: l.text}}
	t.rows = csv.NewReader(t.budget)
	t.rows.FieldsPerRecord, t.rows.ReuseRecord = -1, true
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
	case !utf8.ValidString(header) || strings.Contains(header, "\x00"):
		return errNotText
	case strings.Contains(header, "\r"):
		return errors.New("lines end with CR alone; save the file with LF or CRLF")
	}
	for _, separator := range separators {
		r := csv.NewReader(strings.NewReader(header))
		r.Comma, r.TrimLeadingSpace = separator, separator != '\t' && strings.Contains(header, string(separator)+" ")
		t.names, _ = r.Read() // with the wrong separator, the columns are not found
		t.columns = nil
		for _, name := range t.names {
			t.columns = append(t.columns, fieldNamed(name))
		}
		if t.has(key) && t.has(value) {
			t.rows.Comma, t.rows.TrimLeadingSpace = r.Comma, r.TrimLeadingSpace
			return nil
		}
	}
	return fmt.Errorf("%.60q is neither a JSON object nor a CSV header with the columns key and value; the file must begin with one of those", header)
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
		t.budget.N = maxRecordBytes
		cells, err := t.rows.Read()
		if syntax := (*csv.ParseError)(nil); errors.As(err, &syntax) {
			return Record{}, &LineError{t.headerLine + Line(syntax.StartLine), t.explain(syntax)}
		} else if err != nil {
			return Record{}, err
		}
		below, _ := t.rows.FieldPos(0)
		line := t.headerLine + Line(below)
		if t.budget.N == 0 {
			return Record{}, &LineError{line, errTooLong}
		}
		if !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" }) {
			continue
		}
		record, err := t.record(line, cells)
		if err != nil {
			return Record{}, &LineError{line, err}
		}
		return record, nil
	}
}

func (t *table) explain(syntax *csv.ParseError) error {
	const rule = `a cell that holds a quote must be quoted, with that quote doubled: "5"" nails"`
	switch {
	case errors.Is(syntax, csv.ErrBareQuote):
		return fmt.Errorf("stray quote at byte %d; %s", syntax.Column, rule)
	case t.budget.N == 0:
		return fmt.Errorf("%w; is a quote left open?", errTooLong)
	}
	return fmt.Errorf("a quoted cell is not closed, or text follows its closing quote; %s", rule)
}

func (t *table) record(line Line, cells []string) (Record, error) {
	fs := fields{}
	for i, cell := range cells {
		switch {
		case i >= len(t.columns) && cell != "":
			return Record{}, fmt.Errorf("there are %d cells under %d columns; quote a cell that holds %q", len(cells), len(t.columns), t.rows.Comma)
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
