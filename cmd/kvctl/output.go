package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/plain"
)

func (a *app) json() bool { return a.output == "json" }

// print writes a command's result: the value as JSON, or else what text writes,
// with tabs lined up as columns.
func (a *app) print(value any, text func(w io.Writer)) error {
	if a.json() {
		encoded, err := plain.JSON(value, "  ")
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

// notef writes a line to stderr.
func (a *app) notef(format string, args ...any) {
	a.clearProgress()
	a.notes.Lock()
	defer a.notes.Unlock()
	_, _ = fmt.Fprintln(a.stderr, plain.Text(fmt.Sprintf(format, args...)))
}

// row writes one line of a table, each cell as printable text.
func row(w io.Writer, cells ...string) {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	line := make([]string, len(cells))
	for i, cell := range cells {
		line[i] = plain.Text(cell)
	}
	_, _ = io.WriteString(w, strings.Join(line, "\t")+"\n") // print gives it a buffer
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
