package script

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

const (
	maxCaptures     = 32
	maxPatternDepth = 200
	noMatch         = -1
	// These stand in for the end of a capture that is still open, or that is only a position.
	openCapture     = -1
	positionCapture = -2
)

type capture struct{ start, end int }

// matcher matches Lua's patterns by backtracking, which can take very long. So it ticks at every step.
type matcher struct {
	*machine
	subject, pattern string
	anchored         bool
	captures         []capture
	depth            int
}

func (m *machine) newMatcher(subject, pattern string) *matcher {
	pattern, anchored := strings.CutPrefix(pattern, "^")
	return &matcher{machine: m, subject: subject, pattern: pattern, anchored: anchored}
}

// search returns the first match that begins at or after a place. Its end is noMatch if there is none.
func (m *matcher) search(from int) (start, end int) {
	for start = from; start <= len(m.subject); start++ {
		m.captures = m.captures[:0]
		if end = m.match(start, m.pattern); end != noMatch || m.anchored {
			return start, end
		}
	}
	return start, noMatch
}

// match returns where a match of the rest of the pattern ends, if it begins at a place in the subject.
func (m *matcher) match(at int, pattern string) int {
	if m.depth++; m.depth > maxPatternDepth {
		m.RaiseError("pattern too complex")
	}
	for pattern != "" && at != noMatch {
		m.tick(1)
		at, pattern = m.step(at, pattern)
	}
	m.depth--
	return at
}

// step matches the pattern's first item, and returns what is left to match. An item with several ways
// to match tries the rest of the pattern itself.
func (m *matcher) step(at int, pattern string) (end int, rest string) {
	switch {
	case pattern[0] == '(':
		return m.open(at, pattern[1:]), ""
	case pattern[0] == ')':
		return m.shut(at, pattern[1:]), ""
	case pattern == "$":
		return when(at == len(m.subject), at), ""
	case strings.HasPrefix(pattern, "%b"):
		return m.balanced(at, pattern[2:])
	case strings.HasPrefix(pattern, "%f"):
		if !strings.HasPrefix(pattern, "%f[") {
			m.RaiseError("missing a set after a frontier in pattern")
		}
		set, rest := m.cutClass(pattern[2:])
		return when(!inClass(set, m.byteAt(at-1)) && inClass(set, m.byteAt(at)), at), rest
	case len(pattern) > 1 && pattern[0] == '%' && isDigit(pattern[1]):
		c := m.captureAt(int(pattern[1]) - '1')
		earlier := m.subject[c.start:max(c.start, c.end)]
		m.tick(len(earlier))
		return when(strings.HasPrefix(m.subject[at:], earlier), at+len(earlier)), pattern[2:]
	}
	class, rest := m.cutClass(pattern)
	if rest != "" && strings.IndexByte("?*+-", rest[0]) >= 0 {
		return m.repeated(at, class, rest[0], rest[1:]), ""
	}
	return when(m.has(at, class), at+1), rest
}

func when(matched bool, end int) int {
	if matched {
		return end
	}
	return noMatch
}

func (m *matcher) byteAt(at int) byte {
	if at < 0 || at >= len(m.subject) {
		return 0
	}
	return m.subject[at]
}

func (m *matcher) has(at int, class string) bool {
	m.tick(len(class))
	return at < len(m.subject) && inClass(class, m.subject[at])
}

func (m *matcher) repeated(at int, class string, quantifier byte, rest string) int {
	if quantifier == '-' {
		for ; ; at++ {
			if end := m.match(at, rest); end != noMatch || !m.has(at, class) {
				return end
			}
		}
	}
	least, most := at, at
	for m.has(most, class) && (quantifier != '?' || most == at) {
		most++
	}
	if quantifier == '+' {
		least++
	}
	for ; most >= least; most-- {
		if end := m.match(most, rest); end != noMatch {
			return end
		}
	}
	return noMatch
}

func (m *matcher) open(at int, rest string) int {
	if len(m.captures) >= maxCaptures {
		m.RaiseError("too many captures")
	}
	opened, before := capture{at, openCapture}, len(m.captures)
	if strings.HasPrefix(rest, ")") {
		opened.end, rest = positionCapture, rest[1:]
	}
	m.captures = append(m.captures, opened)
	end := m.match(at, rest)
	if end == noMatch {
		m.captures = m.captures[:before]
	}
	return end
}

func (m *matcher) shut(at int, rest string) int {
	i := len(m.captures) - 1
	for i >= 0 && m.captures[i].end != openCapture {
		i--
	}
	if i < 0 {
		m.RaiseError("invalid pattern capture")
	}
	m.captures[i].end = at
	end := m.match(at, rest)
	if end == noMatch {
		m.captures[i].end = openCapture
	}
	return end
}

func (m *matcher) balanced(at int, pattern string) (end int, rest string) {
	if len(pattern) < 2 {
		m.RaiseError("unbalanced pattern")
	}
	if !strings.HasPrefix(m.subject[at:], pattern[:1]) {
		return noMatch, ""
	}
	for open := 1; at+1 < len(m.subject); m.tick(1) {
		switch at++; m.subject[at] {
		case pattern[1]:
			if open--; open == 0 {
				return at + 1, pattern[2:]
			}
		case pattern[0]:
			open++
		}
	}
	return noMatch, ""
}

// cutClass splits off the part of a pattern that matches one byte.
func (m *matcher) cutClass(pattern string) (class, rest string) {
	end := 1
	switch pattern[0] {
	case '%':
		end++
	case '[':
		if strings.HasPrefix(pattern, "[^") {
			end++
		}
		for first := true; end < len(pattern) && (first || pattern[end] != ']'); first, end = false, end+1 {
			if pattern[end] == '%' {
				end++
			}
		}
		end++
	}
	if m.tick(end); end > len(pattern) {
		m.RaiseError("malformed pattern")
	}
	return pattern[:end], pattern[end:]
}

func inClass(class string, c byte) bool {
	switch class[0] {
	case '.':
		return true
	case '%':
		return inNamedClass(class[1], c)
	case '[':
		set, negated := strings.CutPrefix(class[1:len(class)-1], "^")
		return inSet(set, c) != negated
	}
	return class[0] == c
}

func inSet(set string, c byte) (found bool) {
	for set != "" && !found {
		switch {
		case set[0] == '%' && len(set) > 1:
			found, set = inNamedClass(set[1], c), set[2:]
		case len(set) > 2 && set[1] == '-':
			found, set = set[0] <= c && c <= set[2], set[3:]
		default:
			found, set = set[0] == c, set[1:]
		}
	}
	return found
}

func isDigit(c byte) bool { return c-'0' < 10 }

func inNamedClass(name, c byte) (in bool) {
	const caseBit = 'a' - 'A'
	letter := (c|caseBit)-'a' < 26
	switch name | caseBit {
	case 'a':
		in = letter
	case 'c':
		in = c < ' ' || c == 0x7f
	case 'd':
		in = isDigit(c)
	case 'l':
		in = c-'a' < 26
	case 'p':
		in = c > ' ' && c < 0x7f && !letter && !isDigit(c)
	case 's':
		in = strings.IndexByte(spaces, c) >= 0
	case 'u':
		in = c-'A' < 26
	case 'w':
		in = letter || isDigit(c)
	case 'x':
		in = isDigit(c) || (c|caseBit)-'a' < 6
	case 'z':
		in = c == 0
	default:
		return name == c
	}
	return in == (name&caseBit != 0)
}

func (m *matcher) captureAt(i int) capture {
	if i < 0 || i >= len(m.captures) || m.captures[i].end == openCapture {
		m.RaiseError("invalid capture index")
	}
	return m.captures[i]
}

// captured returns a capture of the match from start to end. Without captures, the first is the whole match.
func (m *matcher) captured(i, start, end int) lua.LValue {
	if i == 0 && len(m.captures) == 0 {
		return m.part(m.subject[start:end])
	}
	c := m.captureAt(i)
	if c.end == positionCapture {
		return lua.LNumber(c.start + 1)
	}
	return m.part(m.subject[c.start:c.end])
}

func (m *matcher) allCaptured(start, end int) []lua.LValue {
	all := make([]lua.LValue, max(len(m.captures), 1))
	for i := range all {
		all[i] = m.captured(i, start, end)
	}
	return all
}
