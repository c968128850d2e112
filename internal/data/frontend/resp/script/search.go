package script

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// searchStart returns the offset that the third argument of find or match names.
func (m *machine) searchStart(subject string) int {
	from := m.integerOr(3, 1)
	if from < 0 {
		from += len(subject) + 1
	}
	return min(max(from-1, 0), len(subject))
}

func find(m *machine) int {
	subject, pattern := m.str(1), m.str(2)
	from := m.searchStart(subject)
	if lua.LVAsBool(m.Get(4)) || !strings.ContainsAny(pattern, "^$*+?.([%-") {
		if at := strings.Index(subject[from:], pattern); at >= 0 {
			return m.give(lua.LNumber(from+at+1), lua.LNumber(from+at+len(pattern)))
		}
		return m.give(lua.LNil)
	}
	matcher := m.newMatcher(subject, pattern)
	start, end := matcher.search(from)
	if end == noMatch {
		return m.give(lua.LNil)
	}
	return m.give(lua.LNumber(start+1), lua.LNumber(end)) + m.give(matcher.allCaptured(start, end)[:len(matcher.captures)]...)
}

func match(m *machine) int {
	matcher := m.newMatcher(m.str(1), m.str(2))
	start, end := matcher.search(m.searchStart(matcher.subject))
	if end == noMatch {
		return m.give(lua.LNil)
	}
	return m.give(matcher.allCaptured(start, end)...)
}

func gmatch(m *machine) int {
	matcher, from := &matcher{machine: m, subject: m.str(1), pattern: m.str(2)}, 0
	next := func(m *machine) int {
		start, end := matcher.search(from)
		if end == noMatch {
			return 0
		}
		from = max(end, start+1)
		return m.give(matcher.allCaptured(start, end)...)
	}
	return m.give(m.native(next, m.Get(1), m.Get(2))) // as upvalues, the meter sees them
}

func gsub(m *machine) int {
	matcher := m.newMatcher(m.str(1), m.str(2))
	m.CheckTypes(3, lua.LTString, lua.LTNumber, lua.LTTable, lua.LTFunction)
	subject, out, count, copied := matcher.subject, text{machine: m}, 0, 0
	for from, limit := 0, m.integerOr(4, len(subject)+1); count < limit && (count == 0 || !matcher.anchored); count++ {
		start, end := matcher.search(from)
		if end == noMatch {
			break
		}
		out.add(subject[copied:start])
		matcher.replace(&out, m.Get(3), start, end)
		copied, from = end, max(end, start+1)
	}
	out.add(subject[copied:])
	return m.give(out.value(), lua.LNumber(count))
}

func (m *matcher) replace(out *text, with lua.LValue, start, end int) {
	var value lua.LValue
	switch with.Type() {
	case lua.LTTable:
		value = m.GetTable(with, m.captured(0, start, end))
	case lua.LTFunction:
		value = m.apply(with, m.allCaptured(start, end)...)
	default:
		m.expand(out, describe(with), start, end)
		return
	}
	if s, ok := toString(value); ok {
		out.add(s)
	} else if lua.LVIsFalse(value) {
		out.add(m.subject[start:end])
	} else {
		m.RaiseError("invalid replacement value (a %s)", value.Type())
	}
}

// expand adds a replacement in which %0 to %9 stand for the match and its captures.
func (m *matcher) expand(out *text, template string, start, end int) {
	for ; ; m.tick(1) {
		plain, rest, _ := strings.Cut(template, "%")
		out.add(plain)
		switch {
		case rest == "":
			return
		case rest[0] == '0':
			out.add(m.subject[start:end])
		case isDigit(rest[0]):
			out.add(describe(m.captured(int(rest[0]-'1'), start, end)))
		default:
			out.add(rest[:1])
		}
		template = rest[1:]
	}
}
