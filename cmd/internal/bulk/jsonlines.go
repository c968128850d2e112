package bulk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// jsonLines reads one object a line.
type jsonLines struct {
	lines   *lines
	options Options
}

func (j *jsonLines) next() (Record, error) {
	line, err := j.lines.next()
	if err != nil {
		return Record{}, err
	}
	var record Record
	fs, err := j.object(bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))) // a mark is left by joining files
	if err == nil {
		record, err = fs.record(j.lines.at)
	}
	switch {
	case err == nil:
		return record, nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the JSON object does not end on this line; the file is cut off, or needs `jq -c .`")
	case errors.As(err, new(*json.SyntaxError)):
		err = fmt.Errorf("bad JSON: %w", err)
	}
	return Record{}, &LineError{j.lines.at, err}
}

// object parses a JSON object one member at a time, because Unmarshal would silently take the last
// of two members with the same name.
func (j *jsonLines) object(line []byte) (fields, error) {
	if !utf8.Valid(line) {
		return nil, errNotText
	}
	d := json.NewDecoder(bytes.NewReader(line))
	if opening, _ := d.Token(); opening != json.Delim('{') {
		return nil, errors.New(`this is not a JSON object such as {"key": "a", "value": "b"}`)
	}
	fs := fields{}
	for d.More() {
		if err := j.member(d, fs); err != nil {
			return nil, err
		}
	}
	if _, err := d.Token(); err != nil {
		return nil, err
	}
	if rest := line[d.InputOffset():]; len(rest) > 0 {
		return nil, fmt.Errorf("%.20q follows the object; each line must hold one object, and end with LF or CRLF", rest)
	}
	return fs, nil
}

// member reads one member into fs. A null is skipped, a string gives its text, and any other value
// gives its JSON.
func (j *jsonLines) member(d *json.Decoder, fs fields) error {
	token, err := d.Token()
	if err != nil {
		return err
	}
	name, _ := token.(string) // the decoder allows nothing else here
	var raw json.RawMessage
	if err := d.Decode(&raw); err != nil {
		return err
	}
	f := fieldNamed(name)
	switch _, repeated := fs[f]; {
	case !f.known() && !j.options.IgnoreOthers:
		return errUnknown(name)
	case !f.known() || raw[0] == 'n':
	case repeated:
		return fmt.Errorf("%s is given twice", f)
	case raw[0] == '"':
		fs[f], err = unquote(f, raw)
	default:
		fs[f] = string(raw)
	}
	return err
}

// escapes matches a surrogate pair, half of one, or the start of any other escape.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\ud[89a-f]..|\\.`)

// unquote refuses half a surrogate pair, which Unmarshal silently turns into U+FFFD.
func unquote(f field, raw []byte) (text string, err error) {
	err = json.Unmarshal(raw, &text)
	if strings.Contains(text, "\ufffd") && slices.ContainsFunc(escapes.FindAll(raw, -1), func(e []byte) bool { return len(e) == len(`\ud800`) }) {
		return "", fmt.Errorf("%s holds half a surrogate pair, which is no text; give such bytes as base64", f)
	}
	return text, err
}
