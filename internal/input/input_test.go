package input

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

// reads checks a parser against a table of results. One that begins with "!" is part of an error.
func reads[T any](t *testing.T, parse func(string) (T, error), table map[string]string) {
	t.Helper()
	for text, want := range table {
		got, err := parse(text)
		cause, refused := strings.CutPrefix(want, "!")
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), cause) || !refused && fmt.Sprint(got) != want {
			t.Errorf("%q gives %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestNumbersAreDecimal(t *testing.T) {
	reads(t, func(text string) (int64, error) { return Int(text, 16) }, map[string]string{
		"010": "10", "-08": "-8", " +7\r": "7", "0x10": "!decimal", "0b1": "!decimal", "1_000": "!decimal", "1,000": "!decimal", "1.0": "!whole", "": "!whole", "40000": "!range",
	})
	reads(t, func(text string) (uint64, error) { return Uint(text, 8) }, map[string]string{"010": "10", "+1": "1", "-1": "!from 0 up", "256": "!range"})
	reads(t, Float, map[string]string{
		"010": "10", ".5": "0.5", "1e3": "1000", "0,5": "!comma", "0x1p4": "!decimal", "NaN": "!decimal", "inf": "!decimal", "1e999": "!range",
	})
}

func TestSizes(t *testing.T) {
	reads(t, Size, map[string]string{
		"4096": "4096", "010KiB": "10240", " 1.5 gib\r": "1610612736", "1\u00a0MB": "1000000", "1.001kB": "1001", "0.1KiB": "102", "0": "0", "010.5kB": "10500",
		"1,5GiB": "!comma", "1,024": "!comma", "1.000": "!no point", "1 024": "!such as", "0x10": "!such as", "-1": "!such as", "GiB": "!such as", "1GiG": "!such as",
		"0.0001kB": "!less than one byte", "8EiB": "!range",
	})
}

func TestDurations(t *testing.T) {
	reads(t, Duration, map[string]string{"010s": "10s", " 1.5h\r": "1h30m0s", "1,5h": "!comma", "30": "!such as", "7d": "!48h", "1M": "!such as"})
}

func TestTimes(t *testing.T) {
	table := map[string]string{
		"2031-05-17 09:30:00":           "!no zone",
		"2031-05-17 09:30:00 CST":       "!the name CST",
		"2031-05-17 09:30 Europe/Paris": "!EUROPE/PARIS",
		"2031-05-17 09:30:00 +0200 UTC": "!one offset",
		"2031-05-17 09:30:00 UTC PST":   "!one offset",
		"2031-05-17T09:30:00Z+02:00":    "!one offset",
		"2031-05-17T09:30:00+99":        "!one offset",
		"2031-02-30T09:30:00Z":          "!no such day",
		"05/06/2031 09:30:00 UTC":       "!year first",
		"2031-05-17":                    "!a date, a time and a zone",
		"1936776600":                    "!a date, a time and a zone",
	}
	for _, text := range []string{
		"2031-05-17T09:30:00Z", "2031-05-17t09:30z", "2031-05-17 09:30:00 UTC", "2031-05-17 09:30:00.000 gmt", "2031-05-17  9:30:00UTC",
		"2031-05-17 11:30:00 +02:00", "2031-05-17 04:30:00-05", "2031-05-17 11:30:00 +0200 CEST", "2031-05-17 09:30:00 +0000 UTC", "2031-05-17 15:00 GMT+0530",
		"2031/05/17 09:30:00 Z", "20310517T093000Z", "Sat, 17 May 2031 09:30:00 GMT", "2031-05-17 1:30 PM +04:00",
	} {
		table[text] = "2031-05-17 09:30:00 +0000 UTC"
	}
	reads(t, Time, table)
}

func FuzzNumbers(f *testing.F) {
	for _, seed := range []string{"010", "-0x10", "1,5GiB", "1.5 GB", "1e6", "1h30m", "9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		whole, notWhole := Int(text, 64)
		float, notFloat := Float(text)
		size, notSize := Size(text)
		_, notDuration := Duration(text)
		switch {
		case strings.ContainsAny(text, ",_x") && slices.Contains([]error{notWhole, notFloat, notSize, notDuration}, nil):
			t.Fatal("it is accepted")
		case notWhole == nil && (notFloat != nil || float != float64(whole)):
			t.Fatalf("it is %d as a whole number, but %v, %v as a fraction", whole, float, notFloat)
		case notSize == nil && (size < 0 || notWhole == nil && size != whole):
			t.Fatalf("it is %d as a size, and %d, %v as a whole number", size, whole, notWhole)
		}
	})
}

// Time agrees with the library on RFC 3339.
func FuzzTime(f *testing.F) {
	for _, seed := range []string{"2031-05-17T09:30:00.5+02:00", "2031-05-17 09:30:00 UTC", "Sat, 17 May 2031 09:30:00 GMT"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Time(text)
		if want, other := time.Parse(time.RFC3339, text); other == nil && (err != nil || !got.Equal(want)) {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
	})
}

// UTF-16 is either refused or decoded without loss.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"a\x00", "\x3c\xd8\x21\xdf", "\xfd\xff", "\x3c\xd8a\x00", "a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		text, err := io.ReadAll(Text(strings.NewReader("\xff\xfe" + body)))
		var again []byte
		for _, unit := range utf16.Encode([]rune(string(text))) {
			again = append(again, byte(unit), byte(unit>>8))
		}
		if (err == nil) != (string(again) == body) || !strings.HasPrefix(body, string(again)) {
			t.Fatalf("it is read as %s, %v", strconv.QuoteToASCII(string(text)), err)
		}
	})
}

// But for CRs, a row of CSV is split as encoding/csv splits it.
func FuzzRowSplitter(f *testing.F) {
	for _, seed := range []string{"a,\"b\n\"\"c\",\n", `a, "b"`, `"a"b`, `"a`, "a,b\"c"} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, trim bool) {
		lines := slices.Collect(strings.Lines(text))
		if len(lines) == 0 || lines[0] == "\n" {
			return
		}
		next := func() (line string, _ error) {
			if len(lines) == 0 {
				return "", io.EOF
			}
			line, lines = lines[0], lines[1:]
			return line, nil
		}
		first, _ := next()
		got, err := (&RowSplitter{Separator: ',', TrimLeadingSpace: trim}).Split(first, next)
		library := csv.NewReader(strings.NewReader(text))
		library.TrimLeadingSpace = trim
		want, refused := library.Read()
		if !strings.Contains(text, "\r") && ((err == nil) != (refused == nil) || err == nil && !slices.Equal(got, want)) {
			t.Fatalf("got %q, %v; want %q, %v", got, err, want, refused)
		}
	})
}
