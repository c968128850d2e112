package bulk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonLines reads one object a line. It uses jsontext because encoding/json silently
// replaces half a surrogate pair, and takes the last of two members with one name.
type jsonLines struct {
	lines   *lines
	options Options
	decoder jsontext.Decoder
}

func (j *jsonLines) next() (Record, error) {
	line, err := j.lines.next()
	if err != nil {
		return Record{}, err
	}
	var record Record
	fs, err := j.object(bytes.TrimPrefix(line, []byte("\ufeff"))) // left by joining files
	if err == nil {
		record, err = fs.record(j.lines.at)
	}
	var syntax *jsontext.SyntacticError
	switch {
	case err == nil:
		return record, nil
	case !utf8.Valid(line):
		err = errNotText
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the JSON object does not end on this line; the file is cut off, or needs `jq -c .`")
	case errors.As(err, &syntax):
		err = fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	return Record{}, &LineError{j.lines.at, err}
}

func (j *jsonLines) object(line []byte) (fields, error) {
	d := &j.decoder
	d.Reset(bytes.NewBuffer(line))
	if opening, err := d.ReadToken(); err != nil || opening.Kind() != '{' {
		return nil, errors.New(`this is not a JSON object such as {"key": "a", "value": "b"}`)
	}
	fs := fields{}
	for d.PeekKind() != '}' {
		if err := j.member(fs); err != nil {
			return nil, err
		}
	}
	if _, err := d.ReadToken(); err != nil {
		return nil, err
	}
	if rest := bytes.TrimSpace(line[d.InputOffset():]); len(rest) > 0 {
		return nil, fmt.Errorf("%.20q follows the object; each line must hold one object and end with LF or CRLF", line[d.InputOffset():])
	}
	return fs, nil
}

// member takes null for no member, a string for its text, and anything else for its JSON.
func (j *jsonLines) member(fs fields) error {
	token, err := j.decoder.ReadToken()
	if err != nil {
		return err
	}
	name := token.String()
	raw, err := j.decoder.ReadValue()
	f := fieldNamed(name)
	_, repeated := fs[f]
	switch {
	case err != nil:
		return err
	case !f.known() && !j.options.IgnoreOthers:
		return errUnknown(name)
	case !f.known() || raw.Kind() == 'n':
	case repeated:
		return fmt.Errorf("%s is given twice", f)
	case raw.Kind() == '"':
		raw, err = jsontext.AppendUnquote(nil, raw)
		fs[f] = string(raw)
	default:
		fs[f] = string(raw)
	}
	return err
}
