package wire

import (
	"bytes"
	"strconv"
	"strings"
)

const spaces = " \t\r\n\v\f"

// SplitInline splits a command as it is typed: at spaces, outside quotes. Double quotes allow
// escapes such as \n and \x00. It reports false if a quote is not closed, or is followed by more than a space.
func SplitInline(line []byte) (args [][]byte, ok bool) {
	for line = bytes.TrimLeft(line, spaces); len(line) > 0; line = bytes.TrimLeft(line, spaces) {
		end := bytes.IndexAny(line, spaces+`"'`)
		if end < 0 {
			end = len(line)
		}
		arg := bytes.Clone(line[:end])
		if line = line[end:]; len(line) > 0 && !isSpace(line[0]) {
			if arg, line, ok = unquote(arg, line[1:], line[0]); !ok {
				return nil, false
			}
		}
		args = append(args, arg)
	}
	return args, true
}

func isSpace(c byte) bool { return strings.IndexByte(spaces, c) >= 0 }

// unquote appends to arg what comes before the closing quote, and returns what follows that.
func unquote(arg, line []byte, quote byte) (_, rest []byte, ok bool) {
	for len(line) > 0 {
		c, length := line[0], 1
		switch {
		case c == quote:
			return arg, line[1:], len(line) == 1 || isSpace(line[1])
		case c == '\\' && len(line) > 1 && quote == '"':
			c, length = unescape(line)
		case c == '\\' && len(line) > 1 && line[1] == '\'':
			c, length = '\'', 2
		}
		arg, line = append(arg, c), line[length:]
	}
	return nil, nil, false
}

func unescape(escape []byte) (c byte, length int) {
	if len(escape) >= 4 && escape[1] == 'x' {
		if n, err := strconv.ParseUint(string(escape[2:4]), 16, 8); err == nil {
			return byte(n), 4
		}
	}
	if i := strings.IndexByte("nrtba", escape[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return escape[1], 2
}
