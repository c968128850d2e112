package input

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Words splits a line as a shell does, and expands nothing. It knows '…', "…", $'…' with C's escapes,
// backslashes, and comments from a # that begins a word. Outside quotes it refuses what only looks like a
// space or a quote, since that would silently become part of a word.
func Words(line string) (words []string, err error) {
	if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
		return nil, errors.New("it is not UTF-8 text; save the file as UTF-8")
	}
	for {
		if line = strings.TrimLeft(line, " \t"); line == "" || line[0] == '#' {
			return words, nil
		}
		if first, _ := utf8.DecodeRuneInString(line); strings.ContainsRune("“”„‘’‚«»", first) {
			return nil, fmt.Errorf("it has the typographic quote %c; use ' or \" instead, or around it", first)
		}
		var word strings.Builder
		for line != "" && line[0] != ' ' && line[0] != '\t' {
			if line, err = takePart(&word, line); err != nil {
				return nil, err
			}
		}
		words = append(words, word.String())
	}
}

var errOpenQuote = errors.New("a quote is not closed")

// takePart moves one character, or one quoted part, from the start of some text to a word.
func takePart(word *strings.Builder, text string) (rest string, err error) {
	first, size := utf8.DecodeRuneInString(text)
	switch {
	case first == '\'':
		quoted, rest, closed := strings.Cut(text[1:], "'")
		if word.WriteString(quoted); !closed {
			return "", errOpenQuote
		}
		return rest, nil
	case first == '"':
		return takeDoubleQuoted(word, text[1:])
	case strings.HasPrefix(text, "$'"):
		return takeEscaped(word, text[2:])
	case text == `\`:
		return "", errors.New("it ends in a backslash, but lines cannot be continued")
	case first == '\\':
		text = text[1:]
		_, size = utf8.DecodeRuneInString(text)
	case unicode.IsSpace(first) || unicode.IsControl(first) || first == '\u200b' || first == '\ufeff':
		return "", fmt.Errorf("it has the invisible character %U; remove it, or put it in quotes", first)
	}
	word.WriteString(text[:size])
	return text[size:], nil
}

func takeDoubleQuoted(word *strings.Builder, text string) (rest string, err error) {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			return text[i+1:], nil
		}
		if text[i] == '\\' && i+1 < len(text) && strings.IndexByte("\"\\$`", text[i+1]) >= 0 {
			i++
		}
		word.WriteByte(text[i])
	}
	return "", errOpenQuote
}

func takeEscaped(word *strings.Builder, text string) (rest string, err error) {
	for text != "" {
		if text[0] == '\'' {
			return text[1:], nil
		}
		char, multibyte, tail, err := strconv.UnquoteChar(text, '\'')
		if err != nil {
			return "", fmt.Errorf(`%.4s is not an escape such as \n, \xff or \u00e9`, text)
		}
		if text = tail; multibyte {
			word.WriteRune(char)
		} else {
			word.WriteByte(byte(char))
		}
	}
	return "", errOpenQuote
}
