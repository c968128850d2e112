package workload

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

func requestsOf(text string) (string, error) {
	t, err := readTrace(strings.NewReader(text))
	if err != nil {
		return "", err
	}
	var lines []string
	for _, r := range t.requests {
		lines = append(lines, fmt.Sprintf("%s %s %d", []string{"get", "put", "delete"}[r.verb], t.keys[r.key], r.valueBytes))
	}
	return strings.Join(lines, "; "), nil
}

func TestTracesAsPeopleSaveThem(t *testing.T) {
	const reads, table = "get a 256; get é,b 256", "get a 256; put é,b 10"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("op\tkey\tvalue_size\r\nget\ta\t\r\nput\té,b\t10\r\n")
	for text, want := range map[string]string{
		"a\né,b\n":                                   reads,
		"\ufeffa\r\n\r\n é,b ":                       reads,
		"a\r\"é,b\"\r":                               reads,
		"Key\na\n\"é,b\"\n":                          reads,
		"\n\ntime,key\n1,a\n2,\"é,b\"\n":             reads,
		"a\nkey\n":                                   "get a 256; get key 256",
		"op\tkey\nget\t{\"x\":1}\n":                  `get {"x":1} 256`,
		"\ufeffa\n\ufeffé,b\n":                       reads,
		"GET /a\nGET /b\n":                           "",
		"op,key,value_size\nget,a\nput,\"é,b\",10\n": table,
		"\ufeff\"OP\", \"Key\", Value Size\r\nGET, a,\r\n,,\r\nSET, \"é,b\", 10.0": table,
		"sep=;\nTrace of July;;\n\nkey;op;value-size;\na;read;;\né,b;write;10;\n":  table,
		"op|key|value_size\nget|a|\nop|key|value_size\nput|é,b|10\n":               table,
		"op   key  value_size\nget  a\nput  é,b  10\n":                             table,
		utf16: table,
	} {
		if got, err := requestsOf(text); got != want {
			t.Errorf("%q gives %q (%v), want %q", text, got, err, want)
		}
	}
}

func TestBadTracesNameTheLineAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "no requests",
		"\xff\xfea\x00\x3d\xd8":              "UTF-16 text is damaged",
		"op,key\n\n":                         "no requests",
		"a\n\x1f\x8b\x00":                    "line 2: a zero byte",
		"a\n\n" + strings.Repeat("k", 4097):  "line 3: key is 4097 bytes",
		"get,a\nput,b\n":                     "line 1: \"get,a\" looks like a row",
		"op,name\nget,a\n":                   "no header names its columns",
		"title\nop,key\nget,a\n\nfetch,b\n":  "line 5: op is \"fetch\"",
		"op,key\nget,\n":                     "line 2: key is 0 bytes",
		"op,key\nget,a,b\n":                  "line 2: 3 fields",
		"op,key\nget,a\nget,\"b\nget,c\n":    "line 3: ",
		"op;key;value_size\nput;a;1.000\n":   "line 2: value_size is \"1.000\"",
		"op,key,value_size\nput,a,-1\n":      "line 2: value_size",
		"op,key,value_size\nput,a,1048577\n": "line 2: value_size",
	} {
		if _, err := requestsOf(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func TestReplayLoopsInOrderOverAllCallers(t *testing.T) {
	lap := []string{"get z", "put a", "get a", "delete m", "get m", "put m", "put a"}
	w, err := Replay(strings.NewReader("op,key,value_size\nget,z,0\nput,a,5\nget,a\ndelete,m\nget,m\nput,m,900\nput,a,300\n"))
	if err != nil {
		t.Fatal(err)
	}
	s := newMemoryStore()
	r := drive(t, w, s, 25*time.Millisecond, "", Options{Duration: 700 * time.Millisecond, Callers: 8, Rate: 100})
	if !slices.Equal(s.calls, slices.Repeat(lap, 10)) || r.Errors+r.Wrong != 0 {
		t.Errorf("calls were %q; %s%s", s.calls, r.FirstError, r.FirstWrong)
	}
	if r := drive(t, w, s, time.Millisecond, "", Options{Duration: time.Second, Callers: 4, Even: true}); r.Errors+r.Wrong != 0 {
		t.Errorf("even: %s%s", r.FirstError, r.FirstWrong)
	}
}

func FuzzTrace(f *testing.F) {
	for _, seed := range []string{"a\r\n\"b\"\n", "title\nop;key;value_size\nput;\"a\nb\";10.0\n", "op key\nget  a\n", "\xff\xfea\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		read, err := readTrace(strings.NewReader(text))
		if err != nil {
			return
		}
		for _, r := range read.requests {
			if key := read.keys[r.key]; key == "" || len(key) > operation.MaxKeyBytes || r.valueBytes < 0 || r.valueBytes > operation.MaxValueBytes {
				t.Fatalf("a request has the key %q and %d bytes", key, r.valueBytes)
			}
		}
	})
}
