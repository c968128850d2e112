package hotspot

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The keys that a sequence writes in one second share the high digits of their id, but those
// digits will change in time. Finding the prefix without them takes a guess at the id's format. A
// wrong guess is safe: a prefix that is too long needs another span one day, and one that is too
// short buckets more of an empty range.

const (
	digits    = "0123456789"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
	upperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	// idBytes is the size of a binary id, unless something shows otherwise.
	idBytes = 8
)

// alphabets holds the character sets that ids are written in, the narrowest first.
var alphabets = []string{digits, digits + "abcdef", digits + upperCase, digits + upperCase + lowerCase}

// compoundIDs are the formats that have separators inside: a UUID, a date with any
// time after it, and a Unix time with a fraction.
var compoundIDs = []*regexp.Regexp{
	regexp.MustCompile(`(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`),
	regexp.MustCompile(`(19|20|21)\d\d([-/._](0[1-9]|1[0-2])[-/._]|0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([-/:._,T ]?\d+)*`),
	regexp.MustCompile(`\d{10}\.\d+`),
}

// idStart returns where the id or timestamp begins in some sorted keys of a sequence.
func idStart(keys [][]byte) int {
	key := keys[len(keys)-1]
	shared := sharedPrefix(keys[0], key)
	if slices.ContainsFunc(keys, func(k []byte) bool { return slices.ContainsFunc(k[shared:min(len(k), shared+2)], isBinary) }) && !isWritten(key[:shared]) {
		return binaryIDStart(key, shared)
	}
	start := len(bytes.TrimRight(key[:shared], alphabetOf(keys, shared)))
	for _, format := range compoundIDs {
		for _, at := range format.FindAllIndex(key, -1) {
			// A match that begins amid digits is the tail of some other number.
			if at[0] < start && shared < at[1] && (at[0] == 0 || !isIn(digits, key[at[0]-1])) {
				return at[0]
			}
		}
	}
	return start
}

// alphabetOf returns the narrowest alphabet that covers what follows the shared bytes of every
// key, up to a separator.
func alphabetOf(keys [][]byte, shared int) string {
	widest := len(alphabets) - 1
	for _, alphabet := range alphabets[:widest] {
		if !slices.ContainsFunc(keys, func(key []byte) bool {
			rest := bytes.TrimLeft(key[shared:], alphabet)
			return len(rest) > 0 && isIn(alphabets[widest], rest[0])
		}) {
			return alphabet
		}
	}
	return alphabets[widest]
}

// binaryIDStart guesses where a big-endian number begins. Its first guess is where the key's text
// ends, its second is that the number ends the key, and its last is that all but two of the
// number's bytes are shared.
func binaryIDStart(key []byte, shared int) int {
	text, last := textBytes(key[:shared]), len(key)-idBytes
	// A number's first byte or two may happen to be text.
	if separator := bytes.LastIndexAny(key[:text], "/:|#-_"); separator >= 0 && text-separator <= 3 {
		text = separator + 1
	} else if last >= 0 && text > last && text-last <= 2 {
		text = last
	}
	switch {
	case text > shared-idBytes:
		return text
	case last >= 0 && last <= shared-2:
		return last
	}
	return shared - (idBytes - 2)
}

// textBytes returns the length of the printable UTF-8 text that a key begins with.
func textBytes(key []byte) int {
	if n := bytes.IndexFunc(key, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }); n >= 0 {
		return n
	}
	return len(key)
}

// isWritten reports whether the keys' common prefix ends in digits, which is unlikely if the id is
// a binary number.
func isWritten(common []byte) bool { return len(common)-len(bytes.TrimRight(common, digits)) >= 3 }

func isBinary(c byte) bool              { return c < ' ' || c > '~' }
func isIn(alphabet string, c byte) bool { return strings.IndexByte(alphabet, c) >= 0 }
