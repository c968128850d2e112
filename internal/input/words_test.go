package input

import (
	"slices"
	"strings"
	"testing"
)

func TestWordsAreSplitAsInAShell(t *testing.T) {
	for line, want := range map[string][]string{
		" \t# only a comment's here": nil,
		"put\tk  v # why":            {"put", "k", "v"},
		`a#b '#' '' ""`:              {"a#b", "#", "", ""},
		`'{"a": "\n"}' 'it'\''s'`:    {`{"a": "\n"}`, "it's"},
		`"a \"b\" \\ \n $HOME" c\ é`: {`a "b" \ \n $HOME`, "c é"},
		`$'a\n\xff\u00e9é\'' $x`:     {"a\n\xfféé'", "$x"},
		"'“a\u00a0b”' it’s":          {"“a\u00a0b”", "it’s"},
	} {
		if got, err := Words(line); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gives %q, %v; want %q", line, got, err, want)
		}
	}
	for line, want := range map[string]string{
		`it's`: "not closed", `"a\"`: "not closed", `$'a`: "not closed", `$'\q'`: "not an escape", `a \`: "continued",
		"put k “a b”": "typographic", "put k\u00a0v": "U+00A0", "caf\xe9": "UTF-8", "g\x00e\x00t\x00": "UTF-8",
	} {
		if got, err := Words(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q, %v; want an error with %q", line, got, err, want)
		}
	}
}
