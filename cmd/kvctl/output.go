package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/plain"
)

func (a *app) json() bool { return a.output == "json" }

// print writes a command's result: the value as JSON, or else what text writes,
// with tabs lined up as columns.
func (a *app) print(value any, text func(w io.Writer)) error {
	if a.json() {
		encoded, err := encodeJSON(value, "  ")
		if err != nil {
			return err
		}
		return a.write(encoded)
	}
	return a.printText(text)
}

func (a *app) printText(text func(w io.Writer)) error {
	var out bytes.Buffer
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	text(columns)
	return cmp.Or(columns.Flush(), a.write(out.Bytes()))
}

func (a *app) write(data []byte) error {
	a.clearProgress()
	a.printed = true
	_, err := a.stdout.Write(data)
	return err
}

// encodeJSON also escapes what JSON allows but a terminal would obey, such as
// the C1 controls. It ends with a newline.
func encodeJSON(value any, indent string) ([]byte, error) {
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	safe := make([]byte, 0, raw.Len())
	for _, c := range raw.String() {
		if c >= 0x7f && c <= 0xffff && !strconv.IsGraphic(c) {
			safe = fmt.Appendf(safe, `\u%04x`, c)
		} else {
			safe = utf8.AppendRune(safe, c)
		}
	}
	return safe, nil
}

// notef writes a line to stderr.
func (a *app) notef(format string, args ...any) {
	a.clearProgress()
	a.notes.Lock()
	defer a.notes.Unlock()
	_, _ = fmt.Fprintln(a.stderr, printable(fmt.Sprintf(format, args...)))
}

// progressf is notef for a line that, in a terminal, the next one replaces.
func (a *app) progressf(format string, args ...any) {
	if !a.stderrIsTerminal {
		a.notef(format, args...)
		return
	}
	const narrowTerminal = 79 // a line that wraps cannot be replaced
	a.notes.Lock()
	defer a.notes.Unlock()
	a.progressShown = true
	_, _ = fmt.Fprintf(a.stderr, "\r\x1b[K%.*s", narrowTerminal, printable(fmt.Sprintf(format, args...)))
}

func (a *app) clearProgress() {
	a.notes.Lock()
	defer a.notes.Unlock()
	if a.progressShown {
		a.progressShown = false
		_, _ = io.WriteString(a.stderr, "\r\x1b[K")
	}
}

// row writes one line of a table, each cell as printable text.
func row(w io.Writer, cells ...string) {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	line := make([]string, len(cells))
	for i, cell := range cells {
		line[i] = printable(cell)
	}
	_, _ = io.WriteString(w, strings.Join(line, "\t")+"\n") // print gives it a buffer
}

func linef(w io.Writer, format string, args ...any) { row(w, fmt.Sprintf(format, args...)) }

func printable(s string) string { return plain.Text(s) }

func escape(s, except string) string { return plain.TextExcept(s, except) }

// keyJSON and valueJSON are embedded wherever JSON carries a key or a value.
type (
	keyJSON struct {
		Key       *string `json:"key,omitempty"`
		KeyBase64 []byte  `json:"key_base64,omitempty"`
	}
	valueJSON struct {
		Value       *string `json:"value,omitempty"`
		ValueBase64 []byte  `json:"value_base64,omitempty"`
	}
)

func jsonKey(key string) keyJSON {
	if utf8.ValidString(key) {
		return keyJSON{Key: &key}
	}
	return keyJSON{KeyBase64: []byte(key)}
}

func jsonValue(value []byte) valueJSON {
	if utf8.Valid(value) {
		return valueJSON{Value: new(string(value))}
	}
	return valueJSON{ValueBase64: value}
}

// each converts a list. The result is never nil, so JSON shows [] and not null.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

func listJSON[T any](list []T) []T { return append([]T{}, list...) }

func id(n uint64) string {
	if n == 0 {
		return "-"
	}
	return strconv.FormatUint(n, 10)
}

func count[N int | int64 | uint32 | uint64](n N) string { return humanize.Comma(int64(n)) }

func plural[N int | int64 | uint32](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

func perSecond(n float64) string { return humanize.Comma(int64(math.Round(n))) }

func percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

func orDash(s string) string { return cmp.Or(s, "-") }

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }
