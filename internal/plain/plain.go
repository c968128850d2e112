// Package plain turns users' bytes into text that a terminal or a page only shows.
package plain

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text escapes, as Go would, bytes that are not UTF-8 and all that is not a visible
// character or a space: controls, and marks that reorder or hide what follows.
func Text(s string) string { return TextExcept(s, "") }

// TextExcept is Text, but lets some characters through.
func TextExcept(s, except string) string {
	var out strings.Builder
	for len(s) > 0 {
		c, size := utf8.DecodeRuneInString(s)
		if (c != utf8.RuneError || size > 1) && (strconv.IsGraphic(c) || strings.ContainsRune(except, c)) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}
