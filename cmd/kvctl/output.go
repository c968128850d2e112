package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/plain"
)

// output writes a command's result to stdout, as a table or as JSON, and its notes and
// progress to stderr.
type output struct {
	stdout, stderr                     io.Writer
	stdoutIsTerminal, stderrIsTerminal bool

	format  string // --output
	printed bool   // something has gone to stdout

	notes         sync.Mutex // guards stderr and progressShown
	progressShown bool       // the terminal's last line is one to overwrite
}

func (o *output) json() bool { return o.format == "json" }

// print writes a command's result: the value as JSON, or else what text writes,
// with tabs lined up as columns.
func (o *output) print(value any, text func(w io.Writer)) error {
	if o.json() {
		encoded, err := plain.JSON(value, "  ")
		if err != nil {
			return err
		}
		return o.write(encoded)
	}
	return o.printText(text)
}

func (o *output) printText(text func(w io.Writer)) error {
	var buffer bytes.Buffer
	columns := tabwriter.NewWriter(&buffer, 0, 0, 2, ' ', 0)
	text(columns)
	return cmp.Or(columns.Flush(), o.write(buffer.Bytes()))
}

func (o *output) write(data []byte) error {
	o.clearProgress()
	o.printed = true
	_, err := o.stdout.Write(data)
	return err
}

// notef writes a line to stderr.
func (o *output) notef(format string, args ...any) {
	o.clearProgress()
	o.notes.Lock()
	defer o.notes.Unlock()
	_, _ = fmt.Fprintln(o.stderr, plain.Text(fmt.Sprintf(format, args...)))
}

// row writes one line of a table, each cell as printable text.
func row(w io.Writer, cells ...string) {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	_, _ = io.WriteString(w, strings.Join(each(cells, plain.Text), "\t")+"\n") // print gives it a buffer
}

func linef(w io.Writer, format string, args ...any) { row(w, fmt.Sprintf(format, args...)) }

func id(n uint64) string {
	if n == 0 {
		return "-"
	}
	return strconv.FormatUint(n, 10)
}

func count[N int | int64 | uint32 | uint64](n N) string { return humanize.Comma(int64(n)) }

func plural[N int | int64 | uint32 | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

func perSecond(n float64) string { return humanize.Comma(int64(math.Round(n))) }

func percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

func orDash(s string) string { return cmp.Or(s, "-") }

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

// progressf writes a line of progress to stderr. In a terminal, the next line overwrites it.
func (o *output) progressf(format string, args ...any) {
	if !o.stderrIsTerminal {
		o.notef(format, args...)
		return
	}
	const narrowTerminal = 79 // a line that wraps cannot be replaced
	o.notes.Lock()
	defer o.notes.Unlock()
	o.progressShown = true
	_, _ = fmt.Fprintf(o.stderr, "\r\x1b[K%.*s", narrowTerminal, plain.Text(fmt.Sprintf(format, args...)))
}

func (o *output) clearProgress() {
	o.notes.Lock()
	defer o.notes.Unlock()
	if o.progressShown {
		o.progressShown = false
		_, _ = io.WriteString(o.stderr, "\r\x1b[K")
	}
}
