package input

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

const quoteRule = `a cell that holds a quote must be quoted, with that quote doubled: "5"" nails"`

var (
	// ErrLoneCR is the error of a CR that is neither within quotes nor at the end of a line.
	ErrLoneCR = errors.New("lines end with CR alone, or a cell holds a CR without quotes; save the file with LF or CRLF")

	errUnclosed   = errors.New("a quoted cell is not closed; " + quoteRule)
	errAfterQuote = errors.New("text follows the closing quote of a cell, or an earlier quote is not closed; " + quoteRule)
	errTwoStyles  = errors.New("the file has both quoted cells and quotes within other cells, so it is unclear which quotes are data; " + quoteRule)
)

// RowSplitter splits the rows of one table into cells, as RFC 4180 says. It stands in for
// encoding/csv, which always turns a CRLF within quotes into LF.
//
// Many programs write tables with tabs or bars and no quoting at all. So with those
// separators, a quote that does not enclose a whole cell is data, provided that no
// cell of the table is quoted.
type RowSplitter struct {
	Separator rune
	// TrimLeadingSpace drops the white space at the start of each cell.
	TrimLeadingSpace bool

	sawQuotedCell, sawQuoteAsData bool
}

// Split returns the cells of the row that begins with a line. Lines come with their endings,
// which are LF after any number of CRs. While a quoted cell is open, Split calls more for the
// next line, or for io.EOF.
func (s *RowSplitter) Split(line string, more func() (string, error)) (cells []string, err error) {
	for {
		if s.TrimLeadingSpace {
			line = strings.TrimLeftFunc(line, func(c rune) bool { return unicode.IsSpace(c) && c != '\r' })
		}
		var cell string
		if s.isQuoted(line) {
			s.sawQuotedCell = true
			cell, line, err = s.quotedCell(line, more)
		} else {
			cell, line, err = s.bareCell(line)
		}
		switch {
		case err != nil:
			return nil, err
		case s.sawQuotedCell && s.sawQuoteAsData:
			return nil, errTwoStyles
		}
		cells = append(cells, cell)
		var goesOn bool
		if line, goesOn = strings.CutPrefix(line, string(s.Separator)); !goesOn {
			return cells, nil
		}
	}
}

// NoMoreLines is Split's more for a row that has to end on its first line.
func NoMoreLines() (string, error) { return "", io.EOF }

func (s *RowSplitter) quotesMayBeData() bool { return s.Separator == '\t' || s.Separator == '|' }

// isQuoted reports whether text begins with a quoted cell, which `"Hi," she said` does not
// where quotes may be data.
func (s *RowSplitter) isQuoted(text string) bool {
	inside, opens := strings.CutPrefix(text, `"`)
	if !opens || !s.quotesMayBeData() {
		return opens
	}
	end := closingQuote(inside)
	return end < 0 || s.endsCell(inside[end+1:])
}

func (s *RowSplitter) endsCell(rest string) bool {
	return strings.HasPrefix(rest, string(s.Separator)) || strings.TrimLeft(rest, "\r\n") == ""
}

// closingQuote returns the index of the first quote that is not doubled, or -1.
func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		if strings.HasPrefix(text[i:], `""`) {
			i++
		} else if text[i] == '"' {
			return i
		}
	}
	return -1
}

func (s *RowSplitter) quotedCell(line string, more func() (string, error)) (cell, rest string, err error) {
	var inside strings.Builder
	line = line[len(`"`):]
	end := closingQuote(line)
	for ; end < 0; end = closingQuote(line) {
		inside.WriteString(line)
		if line, err = more(); errors.Is(err, io.EOF) {
			return "", "", errUnclosed
		} else if err != nil {
			return "", "", err
		}
	}
	inside.WriteString(line[:end])
	switch rest = line[end+1:]; {
	case s.endsCell(rest):
		return strings.ReplaceAll(inside.String(), `""`, `"`), rest, nil
	case rest[0] == '\r':
		return "", "", ErrLoneCR
	}
	return "", "", errAfterQuote
}

func (s *RowSplitter) bareCell(line string) (cell, rest string, err error) {
	if end := strings.IndexRune(line, s.Separator); end >= 0 {
		cell, rest = line[:end], line[end:]
	} else {
		cell = strings.TrimRight(line, "\r\n")
	}
	switch {
	case strings.Contains(cell, "\r"):
		return "", "", ErrLoneCR
	case !strings.Contains(cell, `"`):
	case !s.quotesMayBeData():
		return "", "", fmt.Errorf("stray quote in %#.40q; %s", cell, quoteRule)
	default:
		s.sawQuoteAsData = true
	}
	return cell, rest, nil
}
