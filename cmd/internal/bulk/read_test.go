package bulk

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func show(r Record) string {
	if r.ExpireTime.IsZero() {
		return fmt.Sprintf("%s=%s", r.Key, r.Value)
	}
	return fmt.Sprintf("%s=%s@%s", r.Key, r.Value, r.ExpireTime.UTC().Format(time.RFC3339Nano))
}

func readAll(file io.Reader, options Options) (shown []string, err error) {
	for record, err := range Read(file, options) {
		if err != nil {
			return shown, err
		}
		shown = append(shown, show(record))
	}
	return shown, nil
}

func TestFilesAsPeopleSaveThemGiveTheSameRecords(t *testing.T) {
	const clean = "key,value,expire_time\né,\"a, \"\"b\"\"\",\nn,7,2031-05-17T09:30:00Z\n"
	want := []string{`é=a, "b"`, "n=7@2031-05-17T09:30:00Z"}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, file := range map[string]string{
		"clean":                clean,
		"byte-order mark":      "\ufeff" + clean,
		"UTF-16":               utf16,
		"spaces in the header": strings.Replace(clean, "key,value,", " key , value ,", 1),
		"zone as +0000":        strings.Replace(clean, "Z", ".000+0000", 1),
		"zone as +00":          strings.Replace(clean, "Z", "+00", 1),
		"CRLF":                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":          "\n \n" + strings.ReplaceAll(clean, "\n", "\n\n \n"),
		"empty cells":          ",,\n" + strings.ReplaceAll(clean, "\n", ",\n,,\n"),
		"no last newline":      strings.TrimSpace(clean),
		"semicolons":           "sep=;\n\"Key\";\"VALUE\";Expire Time\né;\"a, \"\"b\"\"\"\nn;7;2031-05-17 11:30:00+02:00\n",
		"tabs, other order":    "expire_time\tvalue\tkey\n\t\"a, \"\"b\"\"\"\té\n2031-05-17T09:30:00Z\t7\tn\n",
		"space after commas":   "key, value, expire_time\né, \"a, \"\"b\"\"\", \nn, 7, 2031-05-17T09:30:00Z\n",
		"base64 columns":       "key|key_base64|value|value_base64|expire_time\n|w6k=||YSwgImIi|\nn||7||2031-05-17T09:30:00Z\n",
		"JSON Lines":           "\ufeff\r\n" + `{"Key":"\u00e9","value":"a, \"b\"","expire_time":null}` + "\r\n\r\n\ufeff" + ` {"value":7,"version":3,"key_base64":"bg==","expireTime":"2031-05-17T09:30:00Z"} `,
	} {
		if got, err := readAll(iotest.OneByteReader(strings.NewReader(file)), Options{}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	const good = `{"key":"a","value":"b"}` + "\n\n"
	for file, want := range map[string]string{
		"\na,b\n":                                     `line 2: "a,b" is neither a JSON object nor a CSV header`,
		"key,value\ra,b\r":                            "line 1: lines end with CR alone",
		"k\x00e\x00y\x00":                             "line 1: the text is not UTF-8",
		"key,expire_time\n":                           "it has no column named value",
		"Users of July,\nkey,value\n":                 "remove any title",
		"key,value,ttl\n":                             `line 1: "ttl" is not key, value or expire_time`,
		"key,value,Key\n":                             "line 1: there are two key columns",
		"key ,value\nabcd,1\nab  ,2":                  `line 3: "ab  " ends with a space`,
		"key,value,\na,b,c\n":                         "line 2: column 3 has no name",
		"\nkey,value\n\"a\nb\",c\nd,1,5\n":            "line 5: there are 3 cells under 2 columns",
		"key,value\na\n":                              "line 2: there is no value",
		"key,value\n,b\n":                             "line 2: key is 0 bytes",
		"key,value\ncaf\xe9,b\n":                      "line 2: the text is not UTF-8",
		"key,value\na,5\" nails\n":                    "line 2: stray quote",
		"key,value\na,\"b\nc,d\n":                     "line 2: a quoted cell is not closed",
		"key,value\na,b\nKey,Value\n":                 "line 3: this repeats the header",
		"key,value,expire_time\na,b,1/2/2031":         `line 2: expire_time is "1/2/2031"; it needs`,
		"key,value,expire_time\na,b,2031-01-02 03:04": "it needs a date, a time and a zone",
		"key,value\na,1\rb,2\n":                       "line 2: lines end with CR alone",
		"key,value\na,\"b\" c\n":                      "line 2: text follows the closing quote",
		"key\tvalue\na\t{\"x\":1}\nb\t\"text\"\n":     "line 3: the file has both quoted cells and",
		"\x1f\x8b\x08\x00":                            "line 1: this is a gzip file",
		"PK\x03\x04\x14\x00":                          "line 1: this is a workbook",
		"{\x00\"\x00":                                 "line 1: the text is not UTF-8",
		"[\n" + good:                                  "line 1: this is a JSON array",
		good + "{\n":                                  "line 3: the JSON object does not end on this line",
		good + `{"key":"a","value":"b`:                "line 3: the JSON object does not end on this line",
		good + "a,b":                                  "line 3: this is not a JSON object",
		good + `{"key":'a'}`:                          "line 3: bad JSON",
		good + `{"key":"\udc80","value":""}`:          "line 3: key holds half a surrogate pair",
		good + `{"key":"a","key":"b","value":""}`:     "line 3: key is given twice",
		good + `{"key":"a","KEY":"b","value":""}`:     "line 3: key is given twice",
		good + `{"key":"a","value":""},`:              `line 3: ",`,
		good + `{"key":"a","value":null}`:             "line 3: there is no value",
		good + "{\"key\":\"\xe9\",\"value\":1}":       "line 3: the text is not UTF-8",
		good + `{"key":"a","value":1,"expires":1}`:    `line 3: "expires" is not key`,
		good + `{"key":"a","value_base64":"*"}`:       "line 3: value_base64 is not standard",
		good + `{"key":"a","key_base64":"YQ=="}`:      "line 3: there is both a key and a key_base64",

		`{"key":"a","value":1,"expire_time":"9999-12-31T00:00:00Z"}`: "between 1970 and 2262",
		"key,value\na," + strings.Repeat("x", 1<<20+1):               "line 2: value is 1048577 bytes",
	} {
		if _, err := readAll(strings.NewReader(file), Options{}); !errors.As(err, new(*LineError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gives %v, want %q", file, err, want)
		}
	}
}

func TestOtherFieldsAreDroppedOnRequest(t *testing.T) {
	for _, file := range []string{",key,note,value\n0,a,x,b\n", `{"key":"a","note":{"key":[1]},"value":"b"}`} {
		if got, err := readAll(strings.NewReader(file), Options{IgnoreOthers: true}); err != nil || !slices.Equal(got, []string{"a=b"}) {
			t.Errorf("%q gives %q, %v", file, got, err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestARecordWithoutEndIsRefused(t *testing.T) {
	for _, start := range []string{"", `{"key":"`, "key,value\na,", "key,value\na,\"\n"} {
		if _, err := readAll(io.MultiReader(strings.NewReader(start), endless{}), Options{}); !errors.Is(err, errTooLong) {
			t.Errorf("%q gives %v", start, err)
		}
	}
}

func TestAFailedReadIsNoEndOfFile(t *testing.T) {
	broken := errors.New("broken")
	for _, start := range []string{"", `{"key":"a","value":"b"}`, "key,value\na,cut of"} {
		if got, err := readAll(io.MultiReader(strings.NewReader(start), iotest.ErrReader(broken)), Options{}); len(got) > 0 || !errors.Is(err, broken) {
			t.Errorf("%q gives %q, %v", start, got, err)
		}
	}
}

// quotedRow writes a row as RFC 4180 does. encoding/csv would change the CRs and LFs in its cells.
func quotedRow(separator rune, ending string, cells ...string) string {
	for i, cell := range cells {
		if strings.ContainsAny(cell, "\"\r\n"+string(separator)) || strings.TrimSpace(cell) != cell {
			cells[i] = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		}
	}
	return strings.Join(cells, string(separator)) + ending
}

func inUTF16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func TestAnyTextSurvivesCSV(t *testing.T) {
	text := rapid.StringOf(rapid.SampledFrom([]rune(",;\t|\" \r\n#=é{\ufeff\ufffd\U0001F3210")))
	rapid.Check(t, func(t *rapid.T) {
		separator := rapid.SampledFrom([]rune(separators)).Draw(t, "separator")
		ending := rapid.SampledFrom([]string{"\n", "\r\n", "\r\r\n"}).Draw(t, "ending")
		file, want := quotedRow(separator, ending, "key", "value"), []string(nil)
		for range rapid.IntRange(0, 5).Draw(t, "rows") {
			k, v := text.Filter(func(k string) bool { return k != "" }).Draw(t, "key"), text.Draw(t, "value")
			file, want = file+quotedRow(separator, ending, k, v), append(want, k+"="+v)
		}
		for _, saved := range []string{file, inUTF16(unicode.LittleEndian, file), inUTF16(unicode.BigEndian, file)} {
			if got, err := readAll(strings.NewReader(saved), Options{}); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%q gives %q, %v", saved, got, err)
			}
		}
	})
}

func TestCellsKeepExactlyTheirBytes(t *testing.T) {
	for file, want := range map[string]string{
		"key,value\r\r\na,1\r\r\n":           "a=1",
		"key,value\r\r\na,\"1\"\r\r":         "a=1",
		"key,value\r\na,\"one\r\ntwo\"\r\n":  "a=one\r\ntwo",
		"key,value\na,\"\r\n\n\r\"\n":        "a=\r\n\n\r",
		"key,value\n\" \",\" \"\n":           " = ",
		"key\tvalue\na\t{\"x\":1}\n":         `a={"x":1}`,
		"key|value\na|5\" nails\n":           `a=5" nails`,
		"key\tvalue\na\t\"Hi,\" she said\n":  `a="Hi," she said`,
		"key\tvalue\na\t\"{\"\"x\"\":1}\"\n": `a={"x":1}`,

		"key,value,expire_time\na,1,2031-05-17 09:30:00 UTC": "a=1@2031-05-17T09:30:00Z",
	} {
		if got, err := readAll(strings.NewReader(file), Options{}); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q gives %q, %v; want %q", file, got, err, want)
		}
	}
}

func TestDamagedUTF16IsRefusedAtItsLine(t *testing.T) {
	for _, start := range []string{"key,value\na,1\nb,", "key,value\na,\"1\n", "{\"key\":\"a\",\"value\":1}\n\n{\"key\":\"b"} {
		for _, damage := range []string{"x", "\x3d\xd8", "\x3d\xd8x\x00\n\x00", "\x00\xdcx\x00", "\x00\xdc\x00\xdc"} {
			file := inUTF16(unicode.LittleEndian, start) + damage
			if _, err := readAll(strings.NewReader(file), Options{}); !errors.As(err, new(*LineError)) || !strings.Contains(err.Error(), "line 3: the UTF-16 text is damaged") {
				t.Errorf("%q gives %v", file, err)
			}
		}
	}
}

// Whatever the file, it gives records in order and then perhaps an error with a line,
// however its bytes are divided among reads.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"key,value,expire_time\r\r\na,\"one\r\n\"\"two\",2031-05-17 09:30:00 UTC\r\r\n",
		"sep=;\nKey; Value_base64\na; YQ==\n", "key\tvalue\na\t{\"x\":1}\n",
		`{"key":"\ud83c\udf21","value":[1],"expire_time":null}` + "\n" + `{"key_base64":"/w==","value":""}`,
		inUTF16(unicode.BigEndian, "key|value\n\U0001F321|1\n"),
	} {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, file string, ignoreOthers bool) {
		options, last := Options{IgnoreOthers: ignoreOthers}, Line(0)
		for record, err := range Read(strings.NewReader(file), options) {
			if err != nil && !errors.As(err, new(*LineError)) || err == nil && (record.Key == "" || record.Line <= last) {
				t.Fatalf("after line %d come %+v and %v", last, record, err)
			}
			last = record.Line
		}
		whole, err := readAll(strings.NewReader(file), options)
		bytewise, again := readAll(iotest.OneByteReader(strings.NewReader(file)), options)
		if !slices.Equal(whole, bytewise) || fmt.Sprint(err) != fmt.Sprint(again) {
			t.Fatalf("read whole, it gives %q, %v; byte by byte, %q, %v", whole, err, bytewise, again)
		}
	})
}
